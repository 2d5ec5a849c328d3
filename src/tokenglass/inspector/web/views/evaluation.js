/** Evaluations: their rates, and each case with a link to its run. @import {Page} from "../types.js" */

import { ask, link, query } from "../api.js";
import { extent, h } from "../dom.js";
import { counted, harmless, number, percent, short, when } from "../format.js";
import { badge, card, empty, heading, runLink, stats, table, upTo } from "../parts/widgets.js";

/**
 * @typedef {{name: string, before: number, now: number, run_before: string | null, run_now: string | null, verdict: string | null}} Flip
 * @typedef {{id: string, pairs: number, before: number, now: number, better: number, worse: number, p_value: number, flips: Flip[]}} Paired
 * @typedef {{run: string | null, passed: boolean, text: string, failures: string[]}} Sample
 * @typedef {{name: string, prompt: string, score: number, error: string | null, samples: Sample[]}} Case
 * @typedef {object} Evaluation
 * @property {string} id
 * @property {string} source
 * @property {string | null} label
 * @property {Record<string, string>} variant
 * @property {Record<string, unknown>} settings
 * @property {string} model
 * @property {string} started
 * @property {number} cases
 * @property {number} done
 * @property {number} samples
 * @property {number} passed
 * @property {number} errors
 * @property {number} cut
 * @property {number | null} pass_rate
 * @property {[number, number] | null} interval
 * @property {number | null} threshold
 * @property {Paired | null} against
 */

const MOST_SAMPLES = 20; // of one case, the failed ones leading

/** The rate as a dot on its interval. @param {Evaluation} evaluation */
function rateBar({ pass_rate: rate, interval, threshold }) {
  if (rate === null || !interval) return null;
  return h(
    "span",
    { class: "meter range", "aria-hidden": true },
    h("i", { style: { left: extent(interval[0]), width: extent(interval[1] - interval[0]) } }),
    threshold !== null && h("i", { class: "mark", style: { left: extent(threshold) } }),
    h("i", { class: "dot", style: { left: extent(rate) } }),
  );
}

/** @param {Evaluation} evaluation */
function rate({ pass_rate: share }) {
  return share === null ? "none yet" : percent(share);
}

/** What tells it from others on the same cases. @param {Evaluation} evaluation */
function setUp({ label, variant, settings }) {
  const stated = Object.entries({ ...variant, ...settings }).filter(([, value]) => value !== null);
  const words = stated.map(([name, value]) => `${name} ${JSON.stringify(value).slice(0, 60)}`);
  return harmless([label, ...words].filter(Boolean).join(", "));
}

/** @param {Page} page */
export async function evaluationsView({ signal }) {
  /** @type {Evaluation[]} */
  const all = await ask("evaluations", signal);
  const rows = all.map((one) => [
    h(
      "div",
      "texts",
      h("a", { class: "clipped", href: link("evaluations", one.id), "data-key": one.id }, harmless(one.source)),
      h("span", { class: "clipped muted", title: setUp(one) }, setUp(one)),
    ),
    h("span", "id muted", one.id),
    short(one.model),
    one.done < one.cases ? `${number(one.done)} of ${number(one.cases)}` : number(one.cases),
    rateBar(one),
    rate(one),
    when(one.started),
  ]);
  return [
    heading("Evaluations", { about: "Each pass rate is drawn on its 95% interval." }),
    rows.length
      ? h(
          "section",
          "card",
          table("Evaluations", ["cases from", "?id", "?model", "?>cases", "~interval", ">passed", "started"], rows),
        )
      : empty("No evaluation yet", h("p", "muted", "Run a file of cases with ", h("code", "", "tokenglass eval"))),
  ];
}

/** @param {Paired} paired */
function againstCard({ id, pairs, before, now, better, worse, p_value: p, flips }) {
  const rows = flips.map((flip) => [
    harmless(flip.name),
    badge(flip.now > flip.before ? "better" : "worse", flip.now > flip.before ? "good" : "bad"),
    h("span", "prose", harmless(flip.verdict ?? "")),
    flip.run_before && flip.run_now && h("a", { href: link("why", flip.run_before, flip.run_now) }, "why"),
  ]);
  return card(
    ["Against ", h("a", { class: "id", href: link("evaluations", id) }, id)],
    null,
    h(
      "p",
      "",
      `${percent(before)} → ${percent(now)} on ${counted(pairs, "shared case")}: ${number(better)} better and ${number(worse)} worse, p = ${Number(p.toPrecision(2))}.`,
    ),
    rows.length > 0 && table("Cases that changed", ["case", "change", "verdict", "compare"], rows),
  );
}

/** @param {Case} one */
function caseRow({ name, prompt, score, error, samples }) {
  const shown = samples.toSorted((a, b) => Number(a.passed) - Number(b.passed)).slice(0, MOST_SAMPLES);
  const answers = shown.map(({ run, passed, text, failures }) => {
    const words = harmless(text.slice(0, 200)).trim() || "(no answer)";
    const reason = !passed && h("span", "bad", `✗ ${harmless(failures.join("; "))}`);
    return h("div", "texts", h("span", "clipped", run ? runLink(run, words) : words), reason);
  });
  const label = error ? "error" : score === 1 ? "✓ pass" : score === 0 ? "✗ fail" : `${percent(score)} pass`;
  return [
    badge(label, score === 1 ? "good" : score === 0 ? "bad" : "warn"),
    h("div", "texts", h("strong", "clipped", harmless(prompt)), h("span", "clipped muted", harmless(name))),
    [
      answers,
      samples.length > shown.length && `and ${number(samples.length - shown.length)} more`,
      error && h("span", "prose bad", harmless(error)),
    ],
  ];
}

/** @param {Page} page */
export async function evaluationView({ args, query: given, signal }) {
  const [offset, failed] = [Number(given.get("offset")) || 0, given.has("failed")];
  /** @type {Evaluation & {results: Case[], more: boolean, page: number}} */
  const found = await ask(`evaluations/${encodeURIComponent(args[0])}${query({ offset, failed })}`, signal);
  const { interval, threshold, results, page } = found;
  const to = (/** @type {string} */ label, /** @type {Record<string, unknown>} */ values) =>
    h(
      "a",
      { class: "button small", href: link("evaluations", found.id) + query(values), "data-key": label.split(" ")[0] },
      label,
    );
  const actions = [
    failed ? to("Show all", {}) : to("Show failures", { failed: true }),
    offset > 0 && to("Previous", { failed, offset: Math.max(0, offset - page) }),
    found.more && to("Next", { failed, offset: offset + page }),
  ];
  const about = [harmless(found.model), setUp(found), when(found.started)].map((text) => h("span", "", text));
  const met = threshold !== null && ((found.pass_rate ?? 0) >= threshold ? "met" : "not met");
  return [
    heading(harmless(found.source), { trail: [upTo("Evaluations"), h("span", "id", found.id)], about }),
    stats([
      ["Pass rate", rate(found), interval && [`95% interval ${interval.map(percent).join(" to ")}`, rateBar(found)]],
      [
        "Cases",
        number(found.cases),
        found.done < found.cases ? `${number(found.done)} done` : counted(found.errors, "error"),
      ],
      ["Samples passed", `${number(found.passed)} of ${number(found.samples)}`, `${number(found.cut)} cut short`],
      threshold !== null && ["Threshold", percent(threshold), met],
    ]),
    found.against && againstCard(found.against),
    card(
      "Cases",
      actions,
      results.length
        ? table("Cases", ["result", "case", "answer"], results.map(caseRow))
        : h("p", "muted", "There is none to show."),
    ),
  ];
}
