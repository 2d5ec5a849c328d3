/** Why two answers differ. @import {Page, Run, Step} from "../types.js" */

import { exported, follow, link } from "../api.js";
import { h } from "../dom.js";
import { counted, fixed, harmless, number, percent, short, signed, spelledOut } from "../format.js";
import { explaining, verdict } from "../parts/explaining.js";
import { ablation, heatMap } from "../parts/heat.js";
import { recordedOdds, span } from "../parts/odds.js";
import { answer, chip, legend } from "../parts/passage.js";
import { attempt, badge, button, card, meter, runLink, stats, table } from "../parts/widgets.js";

/**
 * @typedef {{location: string, name: string, reached_model: boolean}} Change
 * @typedef {object} Edit
 * @property {string} name
 * @property {string} kind
 * @property {string} before
 * @property {string} after
 * @property {boolean} cause
 * @property {string} path
 * @property {[string, string] | null} words
 * @typedef {object} Comparison
 * @property {Edit[]} edits
 * @property {{holder: string, step: number, words: string, probabilities: [number, number]}[]} moved
 * @property {{a: string, b: string, causes: Change[], edits: Edit[], chain: (string | null)[][]} | null} origin
 * @property {string} verdict
 * @property {string[]} notes
 * @property {(Change & {detail: string})[]} details
 * @property {[string, string][]} diff
 * @property {{step: number, a: Step | null, b: Step | null} | null} fork
 * @property {Change[]} causes
 * @property {Change[]} did_not_matter
 * @property {boolean} complete
 * @property {{holder: string, step: number, words: string | null, held: Change[], threshold: number | null} | null} question
 * @property {{swapped: Change[], run: string | null, flips: boolean | null, probability: number | null}[]} experiments
 * @property {{change: Change, shift_into_a: number | null, shift_out_of_b: number | null}[]} scores
 * @property {{reference: string, steps: number, mean_kl: number, most_kl: number, top_changes: number} | null} cost
 */

const AROUND = 140; // characters of unchanged text on each side of an edit
const SHOWN_EDITS = 50; // besides those that decide
const LONGEST = 400; // characters of an edit's text

/** @param {Comparison} report @param {Change} change */
function role(report, change) {
  const among = (/** @type {Change[] | undefined} */ changes) =>
    changes?.some(({ location, name }) => location === change.location && name === change.name);
  if (among(report.causes)) return badge("cause", "bad");
  if (among(report.origin?.causes)) return badge("origin", "bad");
  if (!change.reached_model) return badge("unused");
  if (among(report.question?.held)) return badge("held");
  if (among(report.did_not_matter) || (report.complete && !report.fork)) return badge("no flip", "good");
  return badge(report.complete ? "not needed" : "untested", "warn");
}

/** @param {Comparison["diff"]} diff */
function promptDiff(diff) {
  const pieces = diff.map(([kind, text], n) => {
    if (kind !== "same") return h(kind === "added" ? "ins" : "del", "", spelledOut(text, text.trim() === ""));
    const [opening, ending] = [n ? AROUND : 0, n + 1 < diff.length ? AROUND : 0];
    const hidden = text.length - opening - ending;
    if (hidden < AROUND) return harmless(text);
    const gap = h("span", "gap", `${counted(hidden, "character")} the same`);
    return [harmless(text.slice(0, opening)), gap, harmless(text.slice(text.length - ending))];
  });
  return [
    h(
      "div",
      "card-head",
      h("h3", "", "The prompt"),
      h("span", "row", h("del", "", "only in A"), h("ins", "", "only in B")),
    ),
    h("div", { class: "diff", tabindex: 0, role: "group", "aria-label": "How the prompts differ" }, pieces),
  ];
}

/** @param {Edit} edit */
function editText({ kind, before, after, words }) {
  const clipped = (/** @type {string} */ text) => harmless(text.length > LONGEST ? `${text.slice(0, LONGEST)}…` : text);
  if (kind === "moved") return clipped(after);
  const [old, now] = words ?? [before, after];
  return [old && h("del", "", clipped(old)), " ", now && h("ins", "", clipped(now)), words && [" in ", clipped(after)]];
}

/** @param {string} label @param {Edit[]} edits */
function editTable(label, edits) {
  const shown = edits.filter((edit, n) => n < SHOWN_EDITS || edit.cause);
  const rows = shown.map((edit) => [
    edit.cause && badge("cause", "bad"),
    harmless(`${edit.name} ${edit.path}`),
    edit.kind,
    h("span", "prose", editText(edit)),
  ]);
  return [
    table(label, ["finding", "input", "?kind", "from A to B"], rows),
    shown.length < edits.length && h("p", "muted", `And ${counted(edits.length - shown.length, "other edit")}.`),
  ];
}

/** @param {Comparison} report */
function originCard({ origin }) {
  if (!origin) return null;
  const rows = origin.chain.map((pair, n) => [String(n + 1), ...pair.map((id) => id && runLink(id))]);
  return card(
    "Where the traces part",
    !exported && h("a", { href: link("why", origin.a, origin.b) }, "Compare those two requests"),
    origin.edits.length > 0 && editTable("Edits where the traces part", origin.edits),
    table("The requests from there on", ["request", "A", "B"], rows),
  );
}

/** @param {Comparison} report */
function movedCard({ moved }) {
  const rows = moved.map((one) => [one.holder, chip(one.words), String(one.step), ...one.probabilities.map(percent)]);
  const headings = ["answer", "words", ">step", ">under A's inputs", ">under B's inputs"];
  return rows.length > 0 && card("Words that the inputs moved", null, table("Moved words", headings, rows));
}

/** @param {Comparison} report */
function changedCard(report) {
  const editsTo = (/** @type {Change} */ change) => report.edits.filter(({ name }) => name === change.name).length;
  const rows = report.details.map((change) => [
    role(report, change),
    h("b", "", harmless(change.name)),
    change.location,
    h("span", "prose", editsTo(change) > 1 ? counted(editsTo(change), "edit") : harmless(change.detail)),
  ]);
  return card(
    "What changed",
    null,
    rows.length
      ? table("Changed inputs", ["finding", "input", "?where", "from A to B"], rows)
      : h("p", "muted", "No input differs."),
    report.details.some((change) => editsTo(change) > 1) && [
      h("div", "card-head", h("h3", "", "Edits")),
      editTable("Edits", report.edits),
    ],
    report.diff.some(([kind]) => kind !== "same") && promptDiff(report.diff),
  );
}

/** @param {Run} run @param {Step} step */
function howTaken(run, { forced, draw, interval }) {
  if (draw === null) return "Chosen by the endpoint.";
  if (forced || !interval) return "Forced.";
  return run.sampler.temperature === 0 ? "Greedy." : `The draw ${fixed(draw, 6)} fell in ${span(...interval)}.`;
}

/** @param {Comparison} report @param {Run} run @param {number} side */
function sideCard({ fork }, run, side) {
  const [step, other] = side ? [fork?.b, fork?.a] : [fork?.a, fork?.b];
  const at = fork?.step ?? 0;
  const shown = { start: Math.max(0, at - 60), stop: at + 120, current: step ? at : undefined };
  const open = step && h("a", { href: link("runs", run.id, "steps", at) }, "Open this step");
  return card(
    [h("span", "side", "AB"[side]), runLink(run.id)],
    short(run.model),
    run.steps.length ? answer(run, shown) : h("div", "passage", harmless(run.text)),
    fork && h("div", "card-head fork", h("h3", "", `Where they part: step ${at}`), open),
    fork &&
      (step
        ? [recordedOdds(step, other), h("p", "muted", howTaken(run, step))]
        : h("p", "", `It had ended, by ${harmless(run.stop_reason)}.`)),
  );
}

/** @param {Comparison} report */
function experimentsCard({ question, experiments }) {
  if (!question || !experiments.length) return null;
  const most = Math.max(2, ...experiments.map(({ swapped }) => swapped.length));
  const rows = experiments.map(({ swapped, run, flips, probability }) => [
    swapped.length === most ? "everything" : harmless(swapped.map(({ name }) => name).join(" + ")) || "nothing",
    run ? badge(flips ? "flips" : "no flip", flips ? "bad" : "") : badge("not run", "warn"),
    probability !== null && meter(probability),
    probability !== null && percent(probability),
    run && runLink(run),
  ]);
  const { holder, step, words, threshold } = question;
  const outcome = threshold === null ? " come" : ` reach a probability of ${percent(threshold)}`;
  const asked = words === null ? "the answer end" : [chip(words), outcome];
  const given = [step > 0 && "earlier words", question.held.length > 0 && "draws"].filter(Boolean).join(" and ");
  return card(
    "Experiments",
    null,
    h(
      "p",
      "",
      `${holder === "B" ? "A" : "B"}'s inputs, with some of ${holder}'s swapped in${given && `, keeping ${holder}'s ${given}`}. Does `,
      asked,
      ` at step ${step}?`,
    ),
    table("Experiments", ["swapped in", "result", "~share", ">probability", "?run"], rows),
  );
}

/** @param {Comparison} report */
function scoresCard({ scores }) {
  const shift = (/** @type {number | null} */ value) => (value === null ? "no finite value" : signed(value));
  const rows = scores.map((one) => [harmless(one.change.name), shift(one.shift_into_a), shift(one.shift_out_of_b)]);
  const about = h("p", "", "How far each change moves the log-odds towards B's whole answer.");
  return (
    rows.length > 0 &&
    card("Whole answers", null, about, table("Whole answers", ["change", ">made in A", ">undone in B"], rows))
  );
}

/** @param {Comparison} report */
function costFigures({ cost }) {
  if (!cost) return null;
  const [mean, most] = [cost.mean_kl, cost.most_kl].map((value) => String(Number(value.toPrecision(3))));
  return stats([
    [`Cost of quantising: mean KL from ${cost.reference}`, mean, "nats a token"],
    ["Largest KL", most, "nats"],
    [
      "The top token differs at",
      `${number(cost.top_changes)} of ${counted(cost.steps, "step")}`,
      percent(cost.top_changes / cost.steps),
    ],
  ]);
}

/** Patching takes a while, so it waits for a click. @param {Page} page @param {Run[]} runs */
function insideCard({ query, signal }, runs) {
  if (exported || runs.some((run) => run.kind !== "exact")) return null;
  const [place, ablated] = [h("div", "stack"), ablation(runs[1], signal)];
  const asked = { focus: query.get("focus") || null, first_fork: query.has("first_fork"), inside: true, load: true };
  const start = () =>
    attempt(place, "Patching", signal, async (stop, hear) => {
      const found = await follow("why", stop, { runs: runs.map((run) => run.id), ...asked }, hear);
      const notes = found.notes.map((/** @type {string} */ note) =>
        note.replace("with --budget", "on the command line"),
      );
      return [
        h("p", "", harmless(found.verdict)),
        heatMap({ ...found.positions, notes: [] }),
        heatMap({ ...found.heads, notes: [...found.heads.notes, ...notes] }, ablated.ablate),
        h("p", "muted", "Click a head to ablate it in B and see the new answer."),
        ablated.place,
      ];
    });
  place.append(h("div", "row", button("Patch B into A", start)));
  return card("Inside the model", "which layers, positions and heads carry the change", place);
}

/** @param {Page} page */
export function comparisonView(page) {
  return explaining(page, "Why the answers differ", (/** @type {Comparison} */ report, runs) => [
    verdict(report),
    h(
      "div",
      "columns level",
      runs.map((run, side) => sideCard(report, run, side)),
    ),
    legend(),
    originCard(report),
    changedCard(report),
    movedCard(report),
    h("div", "columns level", experimentsCard(report), scoresCard(report)),
    costFigures(report),
    insideCard(page, runs),
  ]);
}
