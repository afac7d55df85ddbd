// Review: a day's events, with those that sound alike as one card.

import { every, get } from "./api.js";
import { KEYS, card } from "./card.js";
import { empty, fill, h, heading, icon, select } from "./dom.js";
import { timeline } from "./timeline.js";
import { clock, count, day, midnight, named } from "./words.js";

const VERDICTS = [["", "All events"], ["unmarked", "Not marked"], ["right", "Right"],
  ["wrong", "Wrong"], ["renamed", "Renamed"], ["silenced", "Silenced"]];

export async function review(signal, wanted) {
  const choices = await get("choices");
  const filters = Object.fromEntries(
    ["label", "source", "verdict", "by"].map((name) => [name, wanted.get(name) ?? ""]));
  const [days, lanes, summary, list] = [h("div.days"), h("div"), h("div.row.summary"), h("div")];
  let since = midnight(Number(wanted.get("day")) || choices.latest || Date.now() / 1000);
  let [picked, shown, turn] = [null, null, 0];
  const wholeDay = () => ({ ...filters, since, until: midnight(since, 1) });
  const totalOf = (state) => state.lanes.flatMap((lane) => lane.bars)
    .reduce((sum, bar) => sum + bar.events, 0);

  function showDay(state) {
    const go = (at) => () => ((since = midnight(at)), (picked = null), load());
    const step = (name, at) => h("button",
      { "aria-label": `Go to the next ${name} day`, disabled: at === null, onclick: go(at) }, icon(name));
    fill(days, step("earlier", state.earlier), h("strong", day(since)), step("later", state.later));
    fill(lanes, state.lanes.length > 0 && timeline(state, since, midnight(since, 1), picked,
      (span) => ((picked = picked?.[0] === span[0] ? null : span), load())));
    const fresh = totalOf(state) - shown;
    fill(summary,
      h("h2", shown > 0 && count(shown, "event")),
      picked && h("button.pill", { onclick: () => ((picked = null), load()) },
        picked.map((at) => clock(at, "short")).join(" – "), icon("wrong")),
      filters.by && h("button.pill", { onclick: () => ((filters.by = ""), load()) },
        "By one correction", icon("wrong")),
      fresh > 0 && h("button.pill.fresh", { onclick: load }, `Show ${fresh} new`),
      shown > 0 && h("p.keys", KEYS.map(([key, text]) => h("span", h("kbd", key), text))));
  }

  function showPage(page, query, cards) {
    cards.append(...page.groups.map(card));
    const more = async () =>
      showPage(await get("events", { ...query, before: page.next }), query, cards);
    const isFiltered = Object.values(filters).some(Boolean);
    fill(list, cards, page.next && h("button.more", { onclick: more }, "Show earlier events"),
      !cards.children.length && (isFiltered
        ? empty("review", "Nothing matches", "No event of this day passes these filters.",
          h("a.button", { href: `#review?day=${since}` }, "Clear the filters"))
        : empty("review", "Nothing was heard", "Events appear here as they happen, with their audio.")));
  }

  async function load() {
    const query = { ...wholeDay(), ...(picked && { since: picked[0], until: picked[1] }) };
    const mine = ++turn;
    const state = await get("timeline", wholeDay());
    const page = await get("events", query);
    if (mine !== turn || signal.aborted) return;
    const given = Object.entries({ day: since, ...filters }).filter(([, value]) => value);
    history.replaceState(null, "", `#review?${new URLSearchParams(given)}`);
    shown = totalOf(state);
    showDay(state);
    showPage(page, query, h("div.cards"));
  }

  await load();
  every(2000, signal, async () => {
    const [mine, state] = [turn, await get("timeline", wholeDay())];
    if (mine !== turn) return;
    if (!shown && totalOf(state)) await load();
    else if (!lanes.contains(document.activeElement)) showDay(state);
  });

  const filter = (name, options) =>
    select(name, options, filters[name], (value) => ((filters[name] = value), load()));
  return [
    heading("Review", "Hear what fired. Mark it wrong, and it stops.", days),
    h("div.filters",
      filter("label", [["", "All labels"], ...choices.labels.map((each) => [each, named(each)])]),
      filter("source", [["", "All sources"], ...choices.sources.map((each) => [each, each])]),
      filter("verdict", VERDICTS)),
    lanes, summary, list];
}
