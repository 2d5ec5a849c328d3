/** Inside the model at one step: the embedding, each layer's guess, and attention. */
/** @import {Page, Piece, Run} from "../types.js" */

import { ask, coalesced, query } from "../api.js";
import { fill, h } from "../dom.js";
import { counted, fixed, percent, running, visible } from "../format.js";
import { field, select } from "./controls.js";
import { ablation } from "./heat.js";
import { chip, withBreaks } from "./passage.js";
import { button, failure, meter, table } from "./widgets.js";

/**
 * @typedef {{id: number, token: Piece, probability: number}} Guess
 * @typedef {object} Inside
 * @property {number[]} embedding
 * @property {{token: Piece, cosine: number}[]} neighbours
 * @property {Guess[][]} guesses For the input, then after each layer.
 * @property {number[][]} beyond_first By layer and head: the share of attention that skips the first token.
 * @property {string[]} mixers By layer: attention, or what it has in its place.
 * @property {[number, number][][]} experts By layer: those that the token went to, with their weights.
 */

const [MOST_CELLS, FAINTEST, LISTED] = [1024, 0.02, 6];

/** @param {Inside} inside */
export function embedding({ embedding: row, neighbours }) {
  const shown = row.slice(0, MOST_CELLS);
  const scale = shown.map(Math.abs).sort((a, b) => b - a)[Math.floor(shown.length / 20)] || 1;
  const cells = shown.map((value) =>
    h("i", { class: value < 0 && "negative", style: { opacity: Math.min(1, Math.abs(value) / scale) } }),
  );
  const opening = row.slice(0, 6).map((value) => fixed(value, 3));
  return [
    h("div", { class: "vector", role: "img", "aria-label": "The row's numbers, blue above 0 and orange below" }, cells),
    h("p", "muted numbers", `${opening.join("  ")} …`),
    h(
      "p",
      "row",
      h("span", "muted", "Nearest rows"),
      neighbours.map(({ token, cosine }) => h("span", "pair", chip(token), fixed(cosine, 2))),
    ),
  ];
}

/** @param {Inside} inside */
export function layers({ guesses, experts }) {
  const last = guesses[guesses.length - 1][0];
  const rows = guesses.map(([best, ...others], n) =>
    h(
      "li",
      {
        class: best.id === last.id && "settled",
        title: others.map((guess) => `${visible(guess.token)} ${percent(guess.probability)}`).join("\n"),
      },
      h("span", "muted", n ? n - 1 : "in"),
      chip(best.token),
      meter(best.probability),
      h("span", "", percent(best.probability)),
    ),
  );
  const note = "What the model's head makes of each layer's state. Only the last guess is acted on.";
  const list = h("ol", { class: "guesses", "aria-label": "Each layer's best guess" }, rows);
  const routed = experts.flatMap((chosen, layer) =>
    chosen.length ? [[layer, chosen.map(([expert, weight]) => `${expert} (${fixed(weight, 2)})`).join(", ")]] : [],
  );
  const routes = routed.length
    ? [table("The experts that the token went to", [">layer", "experts (weight)"], routed)]
    : [];
  return [h("p", "muted", note), list, ...routes];
}

/**
 * Faint tokens are joined into plain text, which keeps a context of thousands quick to draw.
 *
 * @param {string[]} texts
 * @param {number[]} weights
 */
function shaded(texts, weights) {
  const scale = weights.slice(1).reduce((most, weight) => Math.max(most, weight), 0) || 1;
  /** @type {(string | HTMLElement)[]} */
  const made = [""];
  texts.forEach((text, n) => {
    const strength = Math.min(1, weights[n] / scale);
    if (strength < FAINTEST) {
      made[made.length - 1] += withBreaks(text);
    } else {
      const title = `${percent(weights[n])} at position ${n}`;
      made.push(h("mark", { title, style: { "--strength": Math.sqrt(strength) } }, withBreaks(text)), "");
    }
  });
  return made;
}

/**
 * @param {Inside} inside
 * @param {Run} run
 * @param {number} step
 * @param {{layer?: number, head?: number}} chosen It is changed in place, and `changed` is called.
 * @param {() => void} changed
 * @param {Page["signal"]} signal
 */
export function attention({ beyond_first: shares, guesses, mixers }, run, step, chosen, changed, signal) {
  const tokens = [...run.prompt.tokens, ...run.steps.slice(0, step).map((one) => one.token)];
  const [texts, heads] = [running(tokens), shares[0].length];
  const context = h("div", { class: "attended", tabindex: 0, role: "group", "aria-label": "The context, shaded" });
  const strongest = h("div", "stack");
  const ablated = ablation(run, signal);
  const ablate = button("Ablate this head", () => ablated.ablate(layerNow(), chosen.head ?? 0));
  const attending = [...mixers.keys()].filter((layer) => mixers[layer] === "attention");
  const layerNow = () =>
    attending.find((layer) => layer >= (chosen.layer ?? Math.floor(shares.length * 0.75))) ?? Math.max(...attending);
  const draw = coalesced(async () => {
    const [layer, head] = [layerNow(), chosen.head];
    [layerList.value, headList.value] = [String(layer), String(head ?? "")];
    ablate.disabled = head === undefined;
    cells.forEach((cell, n) => {
      cell.classList.toggle("chosen", Math.floor(n / heads) === layer && (head ?? n % heads) === n % heads);
    });
    try {
      /** @type {number[]} */
      const weights = await ask(`runs/${run.id}/steps/${step}/attention${query({ layer, head })}`, signal);
      const best = [...weights.keys()].sort((a, b) => weights[b] - weights[a]).slice(0, LISTED);
      const rows = best.map((n) => [chip(tokens[n]), n, meter(weights[n]), percent(weights[n])]);
      const after = guesses[layer + 1].map((one) => h("span", "pair", chip(one.token), percent(one.probability)));
      fill(context, shaded(texts, weights));
      fill(
        strongest,
        table("Strongest attention", ["token", ">position", "~share", ">weight"], rows),
        h("p", "row", h("span", "muted", `Guesses after layer ${layer}`), after),
      );
    } catch (error) {
      fill(strongest, failure(error, draw));
    }
  });
  const choose = (/** @type {number} */ layer, /** @type {number | undefined} */ head) => {
    Object.assign(chosen, { layer, head });
    changed();
    draw();
  };
  const cells = shares.flatMap((row, layer) =>
    row.map((share, head) => {
      if (mixers[layer] !== "attention")
        return h("i", { title: `Layer ${layer}: ${mixers[layer]}`, style: { "--strength": 0 } });
      const title = `Layer ${layer}, head ${head}: ${percent(Math.max(0, share))} beyond the first token`;
      return h("i", { title, style: { "--strength": share }, onclick: () => choose(layer, head) });
    }),
  );
  /** @type {(count: number) => [string, string][]} */
  const upTo = (count) => Array.from({ length: count }, (_, n) => [String(n), String(n)]);
  const layerList = select(
    upTo(shares.length).filter((_, layer) => attending.includes(layer)),
    "",
    (value) => choose(Number(value), chosen.head),
  );
  const headList = select([["", "Mean of all"], ...upTo(heads)], "", (value) =>
    choose(layerNow(), value ? Number(value) : undefined),
  );
  draw();
  const map = h("div", { class: "heads", style: { "--heads": heads }, "aria-hidden": true }, cells);
  const key = `${counted(shares.length, "layer")} across, ${counted(heads, "head")} down. Many heads rest on the first token; the more a head looks elsewhere, the stronger its square.`;
  const choices = h("div", "row choices", field("Layer", layerList), field("Head", headList), ablate);
  const sides = [h("div", "stack", choices, map, h("p", "muted", key)), h("div", "stack", context, strongest)];
  return [h("div", "columns attention", sides), ablated.place];
}
