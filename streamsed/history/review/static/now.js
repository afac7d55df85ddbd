// Now: each source's state, level and open events, and the latest that ended.

import { every, get } from "./api.js";
import { card } from "./card.js";
import { chip, compass, empty, fill, h, heading, icon } from "./dom.js";
import { STATES, bearing, clock, day, lasting, named, percent, places } from "./words.js";

const LEVELS = 60;
const FLOOR_DBFS = -90;
const levels = new Map();

function meter(status) {
  const past = levels.get(status.source) ?? [];
  if (past.at(-1)?.seq !== status.seq) past.push(status);
  levels.set(status.source, past.slice(-LEVELS));
  return h("div.meter", Array.from({ length: LEVELS }, (_, at) => {
    const then = past[past.length - LEVELS + at];
    const height = percent(Math.max(0, 1 - (then?.level_dbfs ?? FLOOR_DBFS) / FLOOR_DBFS));
    return h(then?.active.length ? "i.on" : "i", { style: { height } });
  }));
}

function source(status) {
  const isListening = status.state === "listening";
  const azimuths = status.active.flatMap(places).map((at) => at.azimuth_deg);
  const idle = {
    listening: "Nothing to report.",
    no_signal: "It gives only zeros. Is it muted?",
    source_lost: "Waiting for it to come back.",
    stopped: `Last seen: ${day(status.seen)}, ${clock(status.seen, "short")}`,
  };
  return h("article.card.source",
    h("div.row", h("h3", status.source), chip(...STATES[status.state])),
    h("div.hearing",
      h("ul.open", status.active.map((event) => h("li",
        h("strong", named(event.label)),
        h("span.quiet", [lasting(Math.max(0, status.time - event.time)), bearing(event)]
          .filter(Boolean).join(" · ")))),
      !status.active.length && h("li.quiet", idle[status.state])),
      isListening && compass(azimuths, "large")),
    status.failing?.length > 0 && status.state !== "stopped" &&
      h("p.hint.failed", icon("alert"), `Failing: ${status.failing.join(", ")}`),
    isListening && h("div.row", meter(status),
      h("span.level", `${Math.round(status.level_dbfs)} dBFS`)));
}

export async function now(signal) {
  const [sources, latest] = [h("div.sources"), h("section")];
  let shown = new Map();

  async function update() {
    const state = await get("now");
    fill(sources, state.sources.length ? state.sources.map(source)
      : empty("now", "Nothing is listening", "Start a detector on this history, and it shows here.",
        h("code", "streamsed live --history DIR")));
    // A card must not move away from under a pointer that is about to mark it.
    if (latest.querySelector(".verdicts:hover") && matchMedia("(hover)").matches) return;
    if (`${state.latest.map((each) => each.key)}` === `${[...shown.keys()]}`) return;
    const focused = document.activeElement;
    shown = new Map(state.latest.map((each) => [each.key, shown.get(each.key) ?? card([each])]));
    fill(latest, h("h2", "Latest"), h("div.cards", [...shown.values()]));
    focused.focus({ preventScroll: true });
  }

  await update();
  every(500, signal, update);
  return [heading("Now", "What each source hears at this moment."), sources, latest];
}
