/** One step's distribution: the best tokens, the stages, and the draw. @import {Child} from "../dom.js" */
/** @import {Interval, Odds, Step, StepView} from "../types.js" */

import { extent, h } from "../dom.js";
import { counted, fixed, number, percent, visible } from "../format.js";
import { chanceOf, chip } from "./passage.js";
import { badge, button, meter, table } from "./widgets.js";

/** @param {string} name */
export function stageName(name) {
  return name.replace("_", "-");
}

/**
 * The alternatives that the record holds, and the token that was taken.
 *
 * @param {Step} step
 * @param {Step | null} [other] A step whose token is listed too, however low it ranks.
 */
export function recordedOdds(step, other = null) {
  const is = (/** @type {{token: unknown}} */ one, /** @type {Step | null} */ two) =>
    JSON.stringify(one.token) === JSON.stringify(two?.token);
  const shown = step.top.filter((one, n) => n < 5 || is(one, step) || is(one, other));
  const rows = shown.map(({ token, logprob }) => ({ token, chance: chanceOf({ ...step, logprob }) }));
  if (!rows.some((row) => is(row, step))) rows.push({ token: step.token, chance: chanceOf(step) });
  return table(
    "Recorded alternatives",
    ["token", "~share", ">model"],
    rows.map((row) => [
      [chip(row.token, row.chance), is(row, step) && badge(step.forced ? "forced" : "taken", "accent")],
      meter(row.chance ?? 0),
      row.chance === undefined ? "not given" : percent(row.chance),
    ]),
  );
}

/**
 * @param {(number | null)[]} shares
 * @param {number} kept
 */
function rest(shares, kept) {
  const listed = shares.filter((share) => share !== null);
  return listed.length === kept ? "–" : percent(Math.max(0, 1 - listed.reduce((sum, share) => sum + share, 0)));
}

/**
 * @param {StepView} view
 * @param {string} verb What choosing a token does.
 * @param {(row: Odds) => unknown} choose The second click of a double-click is not passed on.
 */
export function oddsTable(view, verb, choose) {
  const { top, stages } = view;
  const token = (/** @type {Odds} */ row) => {
    const name = `${verb} ${visible(row.token)}`;
    const attributes = { class: "choice", "aria-label": name, title: name, "data-key": `token-${row.id}` };
    return [
      button(
        chip(row.token, row.probability),
        (event) => /** @type {UIEvent} */ (event).detail > 1 || choose(row),
        attributes,
      ),
      row.id === view.drawn && badge("drawn", "accent"),
      row.id === view.forced && badge("forced", "warn"),
      row.id === view.overruled && badge("overruled", "warn"),
    ];
  };
  /** @type {Child[][]} */
  const rows = top.map((row) => [
    row.rank === null ? "–" : number(row.rank),
    token(row),
    row.id,
    row.logit === null ? "-inf" : fixed(row.logit, 2),
    percent(row.probability),
    ...stages.map(({ name }) => (row.after[name] === null ? "–" : percent(row.after[name]))),
    meter(row.final_probability, stages.length ? row.probability : undefined),
  ]);
  const ranked = top.filter((row) => row.rank !== null).map((row) => row.probability);
  if (view.candidates > ranked.length) {
    const after = (/** @type {string} */ name) => top.map((row) => row.after[name]);
    const shares = [rest(ranked, view.candidates), ...stages.map(({ name, kept }) => rest(after(name), kept))];
    rows.push(["", `${number(view.candidates - ranked.length)} more`, "", "", ...shares]);
  }
  const names = stages.map(({ name }) => `>${name === "temperature" ? "temp" : stageName(name)}`);
  const headings = ["?>rank", "token", "?>id", "?>logit", ">model", ...names, "~share"];
  const key =
    stages.length > 0 && h("p", "muted", "A bar is the share after the stages. Its line marks the model's own.");
  const made = table("Best tokens", headings, rows, (n) => (top[n]?.final_probability ? "" : "faded"));
  made.classList.toggle("dense", stages.length > 2);
  return [made, key];
}

/** @param {{name: string, kept: number, setting?: string, removed_probability?: number}[]} stages */
export function funnel(stages) {
  const cells = stages.map(({ name, kept, setting, removed_probability: removed }) =>
    h(
      "li",
      "",
      h("span", "muted", `${stageName(name)} ${setting ?? ""}`),
      h(
        "span",
        "",
        h("strong", "", counted(kept, "token")),
        Boolean(removed) && h("span", "muted", ` cut ${percent(removed ?? 0)}`),
      ),
    ),
  );
  return h("ol", { class: "funnel", "aria-label": "Tokens left after each stage" }, cells);
}

/** @param {Interval} interval */
export function intervalName({ token, tokens }) {
  return token === null ? h("span", "muted", `${number(tokens)} more`) : chip(token);
}

/** @param {number} start @param {number} end */
export function span(start, end) {
  return `[${fixed(start, 6)}, ${fixed(end, 6)})`;
}

/**
 * @param {Interval[]} intervals
 * @param {number} draw
 * @param {number[]} [others] More draws, shown as dots.
 */
export function intervalBar(intervals, draw, others = []) {
  const pieces = intervals.map(({ start, end, token, tokens }) => {
    const kind = start <= draw && draw < end ? "hit" : token === null ? "others" : "";
    const name = token === null ? `${number(tokens)} more` : visible(token);
    const style = { left: extent(start), width: extent(end - start) };
    return h("span", { class: kind, style, title: `${name} ${span(start, end)}` }, end - start > 0.05 && name);
  });
  const dots = others.map((at, n) => h("i", { style: { left: extent(at), top: `${(n % 5) * 4}px` } }));
  return h(
    "div",
    { class: "intervals", role: "img", "aria-label": `Intervals from 0 to 1, and the draw at ${fixed(draw, 6)}` },
    h("div", { class: "needle", style: { "--at": extent(draw) } }, h("b", "", fixed(draw, 6))),
    h("div", "track", pieces),
    dots.length > 0 && h("div", "dots", dots),
    h("div", "ends", h("span", "", "0"), h("span", "", "1")),
  );
}

/** @param {StepView} view */
export function outcome({ top, intervals, draw, drawn, forced }) {
  const token = (/** @type {number} */ id) => chip(top.find((row) => row.id === id)?.token ?? "");
  const hit = intervals.find((interval) => interval.id === drawn);
  const words =
    intervals.length === 1 || !hit
      ? [token(drawn), " is the one token left, so any draw takes it."]
      : [`The draw ${fixed(draw, 6)} falls on `, token(drawn), `, which holds ${span(hit.start, hit.end)}.`];
  return h("p", "outcome", words, forced !== null && [" This step was forced to take ", token(forced), "."]);
}
