/** The counts behind a count model's step. @import {Counts, Piece} from "../types.js" */

import { h } from "../dom.js";
import { bytesOf, counted, number, percent, visible } from "../format.js";
import { chip } from "./passage.js";
import { table } from "./widgets.js";

const LAST_TOKENS = 6;

/** @param {Piece[]} context */
function named(context) {
  const ending = visible(context.slice(-LAST_TOKENS).flatMap((token) => [...bytesOf(token)]));
  return context.length ? `after ${context.length > LAST_TOKENS ? "…" : ""}${ending}` : "anywhere";
}

/**
 * @param {Counts} counts
 * @param {string} rule How the model's smoothing makes probabilities of them.
 */
export function countsBehind({ contexts, even_weight: even, tokens }, rule) {
  const lines = contexts.map(({ context, total, followers, weight }) => {
    const found = `${number(total)} in all, of ${counted(followers, "different token")}`;
    return `Counts ${named(context)}: ${total ? found + (even ? `; weight ${percent(weight)}` : "") : "none"}`;
  });
  if (even) lines.push(`The last ${percent(even)} is shared evenly by all tokens.`);
  const rows = tokens.map(({ token, counts, probability }) => [
    chip(token, probability),
    ...contexts.map(({ total }, n) => (total ? `${number(counts[n])}/${number(total)}` : "–")),
    percent(probability),
  ]);
  return [
    h(
      "ul",
      "notes",
      lines.map((line) => h("li", "", line)),
    ),
    table("Counts", ["token", ...contexts.map(({ context }) => `>${named(context)}`), ">probability"], rows),
    h("p", "muted", rule),
  ];
}
