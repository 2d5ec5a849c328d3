/** What one answer rests on. @import {Page, Part, Run} from "../types.js" */

import { exported, link, query } from "../api.js";
import { h } from "../dom.js";
import { harmless, percent, signed } from "../format.js";
import { explaining, verdict } from "../parts/explaining.js";
import { answer, chip } from "../parts/passage.js";
import { partList, partName } from "../parts/prompt.js";
import { badge, card, meter, runLink, table } from "../parts/widgets.js";

/**
 * @typedef {object} Omission
 * @property {string} source
 * @property {string} name
 * @property {string} text
 * @property {boolean} question
 * @property {[number, number] | null} characters
 * @property {string | null} run
 * @property {number | null} drop Null with a run: without this text the answer is ruled out.
 * @property {number | null} step
 * @property {[number, number] | null} probabilities
 * @typedef {Record<"parts" | "sentences" | "together" | "left_out", Omission[]>} Omissions
 * @typedef {Omissions & {verdict: string, notes: string[], focus: string | null}} Reliance
 */

/** @param {Omission} omission */
function loss({ run, drop }) {
  return run === null ? "untested" : drop === null ? "+∞" : signed(drop);
}

/** @param {Reliance} report @param {Run} run */
function draw(report, run) {
  const { parts, sentences, together, left_out: unsent, focus } = report;
  const full = Math.max(Math.LN2, ...[...parts, ...sentences, ...together, ...unsent].map(({ drop }) => drop ?? 0));
  const share = (/** @type {Omission} */ one) => (one.run === null ? 0 : Math.max(0, (one.drop ?? full) / full));
  const mark = (/** @type {Omission} */ one, /** @type {string} */ text) =>
    h("mark", { title: `Loss without it: ${loss(one)}`, style: { "--strength": share(one) } }, harmless(text));

  function shade(/** @type {Part} */ part) {
    const is = (/** @type {Omission} */ one) => one.name === part.name && one.source === part.source;
    const [whole, own] = [parts.find(is), (together.some(is) ? together : sentences).filter(is)];
    const text = [];
    let rest = part.text;
    for (const one of own) {
      const [words, at] = [one.text.trim(), rest.indexOf(one.text.trim())];
      if (at < 0) continue;
      text.push(harmless(rest.slice(0, at)), mark(one, words), h("sup", "", loss(one)));
      rest = rest.slice(at + words.length);
    }
    const shaded = own.length ? [text, harmless(rest)] : whole && mark(whole, part.text);
    return { text: shaded, note: whole && h("b", "", loss(whole)) };
  }

  function rows(/** @type {Omission[]} */ omissions) {
    return omissions.map((one) => {
      const hit = one.step !== null && one.probabilities && share(one) * full >= Math.LN2;
      const narrowed = link("why", run.id) + query({ focus, narrow: one.name });
      return [
        [
          one.characters ? h("span", "prose", harmless(one.text.trim().slice(0, 160))) : partName(one),
          one.question && [" ", badge("the question")],
        ],
        meter(share(one)),
        loss(one),
        hit && [chip(run.steps[one.step ?? 0].token), ` ${one.probabilities?.map(percent).join(" → ")}`],
        one.run && runLink(one.run),
        !one.characters && !exported && h("a", { href: narrowed }, "by sentence"),
      ];
    });
  }

  const headings = ["~share", ">loss", "?token hit hardest", "?run"];
  const what = focus === null ? "the answer" : `“${harmless(focus)}”`;
  return [
    verdict(report),
    card("Answer", null, answer(run, { stop: 300 })),
    card(
      "The context, shaded",
      `The stronger the shade, the more log-probability ${what} loses without that text`,
      partList(run, shade),
    ),
    parts.length > 0 &&
      card("Each part left out", null, table("Parts left out", ["left out", ...headings, "narrow down"], rows(parts))),
    sentences.length > 0 &&
      card(
        `Sentences of ${harmless(sentences[0].name)} left out`,
        null,
        table("Sentences left out", ["left out", ...headings], rows(sentences)),
      ),
    together.length > 0 &&
      card(
        "Sentences left out together",
        "Any one of them is enough, so the figures are for leaving out all",
        table("Sentences left out together", ["left out", ...headings], rows(together)),
      ),
    unsent.length > 0 &&
      card("Not sent, and put back", null, table("Put back", ["put back", ...headings], rows(unsent))),
  ];
}

/** @param {Page} page */
export function relianceView(page) {
  return explaining(page, "What the answer rests on", (/** @type {Reliance} */ report, [run]) => draw(report, run));
}
