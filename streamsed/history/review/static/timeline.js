// A day as one lane for each source: its events in bars, and its outages.

import { h } from "./dom.js";
import { STATES, clock, count } from "./words.js";

/** `onpick` gets the start and the end of the bar that is pressed. */
export function timeline({ lanes, outages, bins }, since, until, picked, onpick) {
  const width = (until - since) / bins;
  const along = (at) => (100 * (Math.min(until, Math.max(since, at)) - since)) / (until - since);
  const stretch = (from, to) => ({ left: `${along(from)}%`, width: `${along(to) - along(from)}%` });
  const most = Math.max(1, ...lanes.flatMap((lane) => lane.bars.map((bar) => bar.events)));
  const present = Date.now() / 1000;

  const outage = ({ state, began, ended }) =>
    h(`span.outage.${state}`, { style: stretch(began, ended ?? present),
      title: `${STATES[state][1]} from ${clock(began)}${ended ? ` to ${clock(ended)}` : ""}` });

  function bar({ bin, events, silenced }) {
    const from = since + bin * width;
    const title = `${clock(from, "short")}: ${count(events, "event")}, ${silenced} silenced`;
    const height = `${20 + 80 * Math.sqrt(events / most)}%`;
    return h("button.bar", { title, "aria-label": title, "aria-pressed": `${picked?.[0] === from}`,
      style: stretch(from, from + width), onclick: () => onpick([from, from + width]) },
    h("span", { style: { height } }, h("i", { style: { height: `${(100 * silenced) / events}%` } })));
  }

  const hours = [0, 6, 12, 18].map((hour) => new Date(1000 * since).setHours(hour) / 1000);
  return h("section.card.timeline", { "aria-label": "Timeline" },
    lanes.map(({ source, bars }) => [
      h("span.name", source),
      h("div.lane", h("span.future", { style: stretch(present, until) }),
        outages.filter((each) => each.source === source).map(outage), bars.map(bar))]),
    h("div.hours", hours.map((at) =>
      h("span", { style: { left: `${along(at)}%` } }, clock(at, "short")))),
    h("div.legend", [["events", "Announced"], ["silenced", "Silenced"],
      ["source_lost", "No audio"], ["stopped", "Not running"]].map(([kind, text]) =>
      h("span", h(`i.${kind}`), text))));
}
