/** What a run was sent. @import {Part, Run} from "../types.js" */
/** @import {Child} from "../dom.js" */

import { extent, fill, h } from "../dom.js";
import { counted, harmless, number, percent, running, spelledOut } from "../format.js";
import { segments } from "./controls.js";
import { chip } from "./passage.js";
import { badge, card, fold, notice } from "./widgets.js";

const SOURCES = ["template", "system", "history", "document", "note", "tool", "user", "answer"];
const LONG = 700; // characters, beyond which a part scrolls

/** @param {string} source */
function tone(source) {
  return `source-${SOURCES.includes(source) ? source : "template"}`;
}

/** @param {{source: string, name: string}} part */
export function partName({ source, name }) {
  return harmless(name.startsWith(source) ? name : `${source} ${name}`);
}

/** @param {Run} run */
function windowBar({ prompt, steps, context, usage, reuse }) {
  const pieces = prompt.parts.map(({ source, tokens }) => ({ source, size: tokens[1] - tokens[0] }));
  pieces.push({ source: "answer", size: steps.length });
  const [used, cached] = [prompt.ids.length + steps.length, usage.cached_tokens ?? 0];
  const totals = new Map();
  for (const { source, size } of pieces) totals.set(source, (totals.get(source) ?? 0) + size);
  const share = used / (context || used);
  const bars = pieces.map(({ source, size }) => h("i", { class: tone(source), style: { width: extent(size / used) } }));
  const key = [...totals].map(([source, size]) => h("li", tone(source), `${source} `, h("b", "", number(size))));
  return h(
    "div",
    "window",
    h(
      "p",
      "muted",
      `${number(used)} of the window's ${counted(context ?? used, "position")} (${percent(Math.min(1, share))})`,
    ),
    h("div", "whole", h("i", { style: { width: extent(share) } })),
    h("div", { class: "zoom", style: { "--used": extent(share) } }),
    h("div", "used", bars),
    cached > 0 && h("div", { class: "cached", style: { width: extent(cached / used) } }),
    h("ul", "key", key, cached > 0 && h("li", "cached-key", "cached ", h("b", "", number(cached)))),
    reuse && h("p", "muted", harmless(reuse)),
  );
}

/** Control tokens stand out in the template's own text. Elsewhere the same spelling is mere text. */
function templateText(/** @type {Run} */ run, /** @type {Part} */ part) {
  const tokens = run.prompt.tokens.slice(...part.tokens).filter((token) => typeof token === "string");
  const shown = [];
  let rest = part.text;
  for (const control of tokens.filter((token) => /^(<.+>|\[.+\])$/.test(token))) {
    const at = rest.indexOf(control);
    if (at < 0) continue;
    shown.push(spelledOut(rest.slice(0, at)), chip(control));
    rest = rest.slice(at + control.length);
  }
  return [shown, spelledOut(rest), part.added.map((token) => chip(token))];
}

/**
 * @param {Run} run
 * @param {(part: Part) => {text?: Child, note?: Child}} [draw] Replaces a part's text, or what is said beside it.
 */
export function partList(run, draw = () => ({})) {
  const rows = run.prompt.parts.map((part) => {
    const { text, note } = draw(part);
    const plain = () => (part.source === "template" ? templateText(run, part) : spelledOut(part.text));
    const long = part.text.length > LONG && { tabindex: 0, role: "group", "aria-label": partName(part) };
    const size = run.kind === "exact" && h("span", "size", number(part.tokens[1] - part.tokens[0]));
    return h(
      "li",
      `part ${tone(part.source)}`,
      h("div", "part-name", h("span", "", partName(part)), size),
      h("div", { class: `part-text ${long ? "long" : ""}`, dir: "auto", ...long }, text ?? plain()),
      h("div", "part-note", note),
    );
  });
  return h("ol", "parts", rows);
}

/** @param {Run} run */
export function promptCard(run) {
  const [body, cached] = [h("div"), run.usage.cached_tokens ?? 0];
  const asTokens = (/** @type {Part} */ { tokens: [start, stop] }) =>
    running(run.prompt.tokens.slice(start, stop)).map((text, n) =>
      h(
        "span",
        { class: "cut", title: `id ${run.prompt.ids[start + n]}, position ${start + n}` },
        spelledOut(text, false),
      ),
    );
  const note = (/** @type {Part} */ { tokens: [start, stop] }) =>
    cached > start && stop > start && badge(cached >= stop ? "cached" : `${number(cached - start)} cached`);
  const draw = (/** @type {string} */ mode) =>
    fill(
      body,
      partList(run, (part) => ({ text: mode === "Tokens" ? asTokens(part) : null, note: note(part) })),
    );
  const missing = run.left_out.map((part) =>
    fold([h("b", "", partName(part)), ` ${harmless(part.reason)}`], () => h("div", "part-text", spelledOut(part.text))),
  );
  const exact = run.kind === "exact";
  return card(
    "Prompt, as sent",
    exact && segments("Show the prompt as", ["Text", "Tokens"], "Text", draw),
    exact ? windowBar(run) : notice("The endpoint applied its own template and tokenizer, which cannot be seen."),
    draw("Text"),
    missing.length > 0 && h("div", "left-out", h("h3", "", "Left out of this prompt"), missing),
  );
}
