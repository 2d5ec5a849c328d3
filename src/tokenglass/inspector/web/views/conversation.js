/** Saved conversations: what each turn sent, and what that would cost. @import {Page} from "../types.js" */

import { ask, coalesced, link, query } from "../api.js";
import { fill, h } from "../dom.js";
import { counted, fixed, harmless, number, percent, short, when } from "../format.js";
import { staircase } from "../parts/charts.js";
import { field } from "../parts/controls.js";
import { card, empty, failure, heading, runLink, stats, table, upTo, waiting } from "../parts/widgets.js";

/**
 * @typedef {{name: string, model: string, updated: string, policy: string, context: number}} Conversation
 * @typedef {{question: string, answer: string, runs: string[], dropped: number} & Record<Count, number>} Turn
 * @typedef {"sent" | "cached" | "output"} Count
 * @typedef {{sent: number, reused: number, cost: number | null}} Line
 * @typedef {{policies: {name: string, total: Line, turns: Line[]}[], remarks: string[]}} Bill
 */

const PRICES = [
  { name: "input_price", label: "Input, a million tokens", step: "any" },
  { name: "output_price", label: "Output, a million tokens", step: "any" },
  { name: "cache_discount", label: "Cache discount, 0 to 1", step: "any", max: 1 },
  { name: "context", label: "Window, in tokens", step: 1 },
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

/** @param {Page} page @param {Conversation} saved */
function billCard({ query: given, signal, remember }, saved) {
  const body = h("div", "stack", waiting("Counting tokens").element);
  const values = () => Object.fromEntries(inputs.map((input) => [input.name, input.value]));
  const update = coalesced(async () => {
    remember(values());
    const path = `conversations/${encodeURIComponent(saved.name)}/bill${query(values())}`;
    fill(body, await ask(path, signal).then(policies, failure));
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
  /** @type {Conversation & {turns: Turn[]}} */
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
  const total = (/** @type {Count} */ name) => turns.reduce((sum, turn) => sum + turn[name], 0);
  const rows = turns.map((turn, n) => [
    n + 1,
    h(
      "div",
      "texts",
      h("strong", "clipped", harmless(turn.question)),
      h("span", "clipped muted", harmless(turn.answer)),
    ),
    number(turn.sent),
    number(turn.cached),
    turn.dropped > 0 && counted(turn.dropped, "turn"),
    turn.runs.map((id) => h("div", "", runLink(id))),
  ]);
  return [
    title,
    stats([
      ["Turns", number(turns.length)],
      ["Tokens sent", number(total("sent"))],
      ["From the cache", percent(total("cached") / (total("sent") || 1)), counted(total("cached"), "token")],
      ["Tokens written", number(total("output"))],
    ]),
    card("Tokens sent at each turn", "as recorded", staircase(turns)),
    billCard(page, saved),
    card("Turns", null, table("Turns", [">turn", "said", ">sent", ">cached", "?left out", "run"], rows)),
  ];
}
