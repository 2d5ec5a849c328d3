/** Saved conversations: what each turn sent, and what that would cost. @import {Page} from "../types.js" */

import { ask, coalesced, link, query } from "../api.js";
import { fill, h } from "../dom.js";
import { counted, fixed, harmless, number, percent, short, when } from "../format.js";
import { staircase } from "../parts/charts.js";
import { field } from "../parts/controls.js";
import {
  badge,
  card,
  empty,
  failure,
  heading,
  notice,
  runLink,
  stats,
  table,
  upTo,
  waiting,
} from "../parts/widgets.js";

/**
 * @typedef {{name: string, model: string, updated: string, policy: string, context: number}} Conversation
 * @typedef {{runs: string[]} & Record<Count, number>} Requests
 * @typedef {Requests & {text: string, turns: number, edited: boolean}} Summary
 * @typedef {Requests & {question: string, answer: string, dropped: number, summary: Summary | null}} Turn
 * @typedef {"sent" | "cached" | "output"} Count
 * @typedef {{sent: number, reused: number, cost: number | null}} Line
 * @typedef {{policies: {name: string, total: Line, turns: Line[]}[], remarks: string[]}} Bill
 */

const PRICES = [
  { name: "input_price", label: "Input, a million tokens", step: "any" },
  { name: "output_price", label: "Output, a million tokens", step: "any" },
  { name: "cache_discount", label: "Cache discount, 0 to 1", step: "any", max: 1 },
  { name: "context", label: "Context window, in tokens", step: 1 },
];

/** @param {Page} page */
export async function conversationsView({ signal }) {
  /** @type {(Conversation & {turns: number})[]} */
  const saved = await ask("conversations", signal);
  const rows = saved.map((one) => [
    h("a", { href: link("conversations", one.name) }, harmless(one.name)),
    number(one.turns),
    short(one.model),
    one.policy,
    when(one.updated),
  ]);
  return [
    heading("Conversations", { about: "A model remembers nothing, so each turn sends the history again." }),
    rows.length
      ? h("section", "card", table("Conversations", ["name", ">turns", "?model", "?policy", "last turn"], rows))
      : empty("No conversation is saved", h("p", "muted", "Begin one with ", h("code", "", "tokenglass chat"))),
  ];
}

/** @param {Bill} bill */
function policies({ policies: all, remarks }) {
  const most = all.flatMap(({ turns }) => turns).reduce((high, { sent }) => Math.max(high, sent), 0);
  const least = Math.min(...all.map(({ total }) => total.cost ?? 0));
  const places = [2, 4].find((digits) => least >= 10 ** (2 - digits)) ?? 6;
  const columns = all.map(({ name, total, turns }) =>
    h(
      "div",
      "stack",
      h(
        "div",
        "card-head",
        h("h3", "", name),
        total.cost !== null && h("b", "cost", `cost ${fixed(total.cost, places)}`),
      ),
      staircase(
        turns.map(({ sent, reused }) => ({ sent, cached: reused })),
        most,
      ),
      h("p", "muted", `${number(total.sent)} sent, of which ${number(total.reused)} reused`),
    ),
  );
  return [
    h("div", "policies", columns),
    h(
      "ul",
      "notes",
      remarks.map((remark) => h("li", "", harmless(remark))),
    ),
  ];
}

/** The server names its arguments, and the page has fields for them. @param {string} text */
function withLabels(text) {
  const field = PRICES.find(({ name }) => text.startsWith(`${name} `));
  return field ? `“${field.label}”${text.slice(field.name.length)}` : text;
}

/** @param {Page} page @param {Conversation} saved */
function billCard({ query: given, signal, remember }, saved) {
  const body = h("div", "stack", waiting("Counting tokens").element);
  const values = () => Object.fromEntries(inputs.map((input) => [input.name, input.value]));
  const update = coalesced(async () => {
    remember(values());
    const path = `conversations/${encodeURIComponent(saved.name)}/bill${query(values())}`;
    fill(body, await ask(path, signal).then(policies, (error) => failure(withLabels(error.message))));
  });
  const inputs = PRICES.map(({ name, step, max }) =>
    h("input", {
      type: "number",
      name,
      min: 0,
      max,
      step,
      value: given.get(name),
      placeholder: name === "context" && saved.context,
      oninput: update,
    }),
  );
  update();
  const fields = inputs.map((input, n) => field(PRICES[n].label, input));
  return card("What it would cost", "Give your provider's prices, in any currency", h("div", "prices", fields), body);
}

/** @param {Page} page */
export async function conversationView(page) {
  /** @type {Conversation & {turns: Turn[], deleted: string[]}} */
  const saved = await ask(`conversations/${encodeURIComponent(page.args[0])}`, page.signal);
  const { turns } = saved;
  const about = [
    harmless(saved.model),
    `${saved.policy}, in a window of ${number(saved.context)}`,
    when(saved.updated),
  ];
  const title = heading(harmless(saved.name), {
    trail: [upTo("Conversations")],
    about: about.map((text) => h("span", "", text)),
  });
  if (!turns.length) return [title, empty("It has no turn yet")];
  const summaries = turns.flatMap(({ summary }) => (summary ? [summary] : []));
  const sum = (/** @type {Requests[]} */ all, /** @type {Count} */ name) => all.reduce((n, one) => n + one[name], 0);
  const total = (/** @type {Count} */ name) => sum([...turns, ...summaries], name);
  const ofSummaries = (/** @type {Count} */ name) =>
    summaries.length > 0 && `${number(sum(summaries, name))} for summaries`;
  const [deleted, { dropped }] = [new Set(saved.deleted), turns[turns.length - 1]];
  const summarised = saved.policy === "summarise" ? (summaries.at(-1)?.turns ?? 0) : 0;
  const counts = (/** @type {Requests} */ { sent, cached, runs }, /** @type {number} */ without) => [
    number(sent),
    number(cached),
    without > 0 && counted(without, "turn"),
    runs.map((id) => h("div", "", deleted.has(id) ? badge("deleted") : runLink(id))),
  ];
  const rows = turns.flatMap(({ summary, ...turn }, n) => {
    const said = [h("strong", "clipped", harmless(turn.question)), h("span", "clipped muted", harmless(turn.answer))];
    const gone = n < dropped && badge(n < summarised ? "in the summary" : "no longer sent", "warn");
    const own = [n + 1, h("div", "texts", said, gone), ...counts(turn, turn.dropped)];
    if (!summary) return [own];
    const name = `${summary.edited ? "Edited summary" : "Summary"} of ${counted(summary.turns, "turn")}`;
    const written = h("div", "texts", h("strong", "", name), h("span", "summary", harmless(summary.text)));
    return [["", written, ...counts(summary, 0)], own];
  });
  const unknown = summaries.some(({ runs }) => runs.some((id) => deleted.has(id)));
  const kept = "Some of its runs were deleted. The conversation keeps its own copy of what was said.";
  return [
    title,
    deleted.size > 0 && notice(kept, unknown && " The totals lack the summaries whose runs are gone."),
    stats([
      ["Turns", number(turns.length)],
      ["Tokens sent", number(total("sent")), ofSummaries("sent")],
      ["From the cache", percent(total("cached") / (total("sent") || 1)), counted(total("cached"), "token")],
      ["Tokens written", number(total("output")), ofSummaries("output")],
    ]),
    card("Tokens sent at each turn", "as recorded", staircase(turns)),
    billCard(page, saved),
    card("Turns", null, table("Turns", [">turn", "said", ">sent", ">cached", "?left out", "run"], rows)),
  ];
}
