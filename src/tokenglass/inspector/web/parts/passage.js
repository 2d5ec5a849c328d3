/** Tokens: one by itself, and many as running text. @import {Piece, Run, Step} from "../types.js" */

import { link } from "../api.js";
import { h } from "../dom.js";
import { band, harmless, percent, probabilityOf, running, visible } from "../format.js";

const WORD = /^ \S+$/;
const BAND_NAMES = ["90% or more", "50–90%", "10–50%", "1–10%", "under 1%"];

/**
 * @param {Piece} token
 * @param {number} [probability]
 */
export function chip(token, probability) {
  return h("bdi", `chip ${probability === undefined ? "" : band(probability)}`, visible(token) || "(empty)");
}

/** A line break is marked, or a token that holds nothing else could not be seen. @param {string} text */
export function withBreaks(text) {
  return text.replaceAll("\n", "↵\n");
}

/** Undefined where an endpoint gave none. @param {Step} step */
export function chanceOf(step) {
  return step.logprob === null && step.id === null ? undefined : probabilityOf(step.logprob);
}

/**
 * @param {Step} step
 * @param {string} text
 * @param {Record<string, unknown>} [attributes] With `href`, it is a link.
 * @param {number} [sent] How many of its characters the client got.
 */
export function written(step, text, attributes = {}, sent = text.length) {
  const chance = chanceOf(step);
  const classes = ["token", chance !== undefined && band(chance), step.forced && "forced", attributes.class];
  if (WORD.test(text)) classes.push("word");
  const all = { ...attributes, class: classes.filter(Boolean).join(" ") };
  const unsent = sent < text.length && h("s", { title: "Not sent" }, withBreaks(text.slice(sent)));
  return h(attributes.href ? "a" : "span", all, withBreaks(text.slice(0, sent)), unsent);
}

/** For each step, how many characters came before a stop string. @param {Run} run */
function sentOf({ steps, text, stop_reason: reason, stop_detail: stop }) {
  if (reason !== "stop_string" || !stop) return [];
  const texts = running(steps.map((step) => step.token));
  let left = texts.join("").indexOf(harmless(stop), harmless(text).length);
  if (left < 0) return [];
  return texts.map(({ length }) => {
    const sent = Math.min(length, left);
    left -= sent;
    return sent;
  });
}

/** A line may break ahead of a word's space, so that the token stays in one piece. @param {HTMLElement} token */
export function breakable(token) {
  return token.classList.contains("word") ? [h("wbr"), token] : [token];
}

/**
 * An answer whose tokens link to their steps. It is one stop for the Tab key, and arrows move within it.
 *
 * @param {Run} run
 * @param {{start?: number, stop?: number, current?: number, view?: string, arrows?: boolean, look?: (step: number) => void}} [options]
 */
export function answer(run, { start = 0, stop = run.steps.length, current, view = "steps", arrows = true, look } = {}) {
  const [ties, steps] = [new Set(run.near_ties), run.steps.slice(start, stop)];
  const [texts, sent] = [running(steps.map((step) => step.token)), sentOf(run)];
  const tokens = steps.map((step, n) => {
    const [at, chance] = [start + n, chanceOf(step)];
    const facts = [chance !== undefined && percent(chance), ties.has(at) && "near tie", step.forced && "forced"];
    if (sent[at] < texts[n].length) facts.push("cut by the stop string");
    const attributes = {
      href: link("runs", run.id, view, at),
      class: ties.has(at) && "tie",
      tabindex: at === (current ?? start) ? 0 : -1,
      "aria-label": [texts[n].trim() || visible(step.token), `step ${at}`, ...facts].filter(Boolean).join(", "),
      "aria-current": at === current && "step",
      "data-key": `step-${at}`,
    };
    return written(step, texts[n], attributes, sent[at]);
  });
  const place = (/** @type {Event} */ event) => tokens.indexOf(/** @type {HTMLElement} */ (event.target));
  const notice = (/** @type {Event} */ event) => place(event) >= 0 && look?.(start + place(event));
  const onkeydown = (/** @type {KeyboardEvent} */ event) => {
    const at = place(event);
    const to = { ArrowLeft: at - 1, ArrowRight: at + 1, Home: 0, End: tokens.length - 1 }[event.key];
    if (!arrows || to === undefined || event.altKey || event.metaKey) return;
    event.preventDefault();
    if (!tokens[to]) return;
    for (const token of tokens.filter((one) => one.tabIndex === 0)) token.tabIndex = -1;
    tokens[to].tabIndex = 0;
    tokens[to].focus();
  };
  const handlers = { onkeydown, onfocusin: notice, onpointerover: notice };
  const attributes = { class: "passage", role: "group", "aria-label": "The answer's tokens", dir: "auto", ...handlers };
  return h("div", attributes, start > 0 && "… ", tokens.map(breakable), stop < run.steps.length && " …");
}

export function legend(ties = true) {
  const bands = BAND_NAMES.map((name, n) => h("span", `token band-${n}`, name));
  const marks = [ties && h("span", "token tie", "near tie"), h("span", "token forced", "forced")];
  return h("p", "legend", h("span", "muted", "The model's probability"), bands, marks);
}
