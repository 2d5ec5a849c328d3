/** The sampler's half of a step. The engine answers every move of a slider; nothing is sampled in the page. */
/** @import {Interval, Run, Sampler, Step, StepView} from "../types.js" */

import { ask, coalesced, follow, link, query } from "../api.js";
import { fill, h, refill } from "../dom.js";
import { fixed, harmless, percent } from "../format.js";
import { form, sliders } from "./controls.js";
import { icon } from "./icons.js";
import { funnel, intervalBar, intervalName, oddsTable, outcome, recordedOdds, span } from "./odds.js";
import { chip } from "./passage.js";
import { attempt, button, failure, fold, meter, notice, table } from "./widgets.js";

/** @typedef {{first_seed: number, numbers: number[], counts: number[], intervals: Interval[]}} Draws */

/** What the record alone can say. @param {Step} step */
export function recordedSampler(step) {
  const { draw, interval, token, id, probability } = step;
  const stages = Object.entries(step.kept).map(([name, kept]) => ({ name, kept }));
  const own = interval ? [{ start: interval[0], end: interval[1], tokens: 1, id, token }] : [];
  const holds = interval
    ? ` holds ${span(...interval)}, ${percent(probability ?? 0)} of the whole.`
    : " has no interval.";
  return {
    odds: [recordedOdds(step), stages.length > 0 && funnel(stages)],
    draw: draw !== null && [
      intervalBar(own, draw),
      h(
        "p",
        "outcome",
        chip(token),
        holds,
        step.forced ? " It was forced." : ` The draw ${fixed(draw, 6)} falls there.`,
      ),
    ],
  };
}

/** Tokens that are not listed by name are counted together. @param {Draws} draws */
function tally({ first_seed: first, numbers, counts, intervals }) {
  const others = { start: 0, end: 0, tokens: 0, id: null, token: null, count: 0 };
  const rows = intervals.map((interval, n) => ({ ...interval, count: counts[n] }));
  for (const row of rows.filter(({ token }) => token === null)) {
    others.end += row.end - row.start;
    others.tokens += row.tokens;
    others.count += row.count;
  }
  const named = rows.filter(({ token }) => token !== null).sort((a, b) => b.end - b.start - (a.end - a.start));
  const cells = [...named, ...(others.tokens ? [others] : [])].map((row) => [
    intervalName(row),
    meter(row.count / numbers.length, row.end - row.start),
    row.count,
    fixed(numbers.length * (row.end - row.start), 1),
  ]);
  return [
    table("Counts of the draws", ["token", "~share", ">drawn", ">expected"], cells),
    h(
      "p",
      "muted",
      `This step's draws under the seeds ${first} to ${first + numbers.length - 1}. The line marks what is expected.`,
    ),
  ];
}

/** @param {Interval[]} intervals */
function intervalTable(intervals) {
  const rows = intervals.map((one) => [span(one.start, one.end), intervalName(one), percent(one.end - one.start)]);
  return table("Intervals", ["interval", "token", ">width"], rows);
}

/**
 * @param {Run} run
 * @param {number} step
 * @param {Sampler} changes The settings that differ from the run's. It is changed in place.
 * @param {(view: StepView) => void} drawn Hears of each new view.
 * @param {AbortSignal} signal
 */
export async function liveSampler(run, step, changes, drawn, signal) {
  const path = `runs/${run.id}/steps/${step}`;
  const [controls, odds, bar, counts, branching] = ["", "stack", "stack", "stack", ""].map((name) => h("div", name));
  let round = -1;
  const branch = (/** @type {number | string} */ token) =>
    branching.querySelector(".waiting") ??
    attempt(branching, "Writing the branch", signal, async (stop, hear) => {
      branching.scrollIntoView({ block: "nearest" });
      location.hash = link("runs", (await follow(`${path}/branch`, stop, { token }, hear)).id);
    });
  const render = async () => {
    const again = round >= 0 && ask(`${path}/draws${query({ ...changes, first_seed: 100 * round })}`, signal);
    /** @type {[StepView, Draws | false]} */
    const [view, draws] = await Promise.all([ask(path + query(changes), signal), again]);
    const top = controls.getBoundingClientRect().top;
    reset.hidden = caveat.hidden = !Object.keys(changes).length;
    const chosen = oddsTable(view, "Branch with", (row) => branch(row.id));
    refill(odds, funnel([{ name: "model", kept: view.candidates }, ...view.stages]), chosen);
    fill(
      bar,
      intervalBar(view.intervals, view.draw, draws ? draws.numbers : []),
      outcome(view),
      fold("The intervals, in order of id", () => intervalTable(view.intervals)),
    );
    fill(counts, draws && tally(draws));
    drawn(view);
    scrollBy(0, controls.getBoundingClientRect().top - top); // what is above may have grown, and a finger is on a slider
  };
  const update = coalesced(() => render().catch((error) => fill(odds, failure(error, update))));
  const slide = (/** @type {string} */ name, /** @type {number} */ value) => {
    if (value === run.sampler[name]) delete changes[name];
    else changes[name] = value;
    update();
  };
  const restore = () => {
    for (const name of Object.keys(changes)) delete changes[name];
    fill(controls, sliders(run.sampler, slide)).querySelector("input")?.focus();
    update();
  };
  const drawMore = () => {
    round += 1;
    update();
  };
  const reset = button("Back to the run's settings", restore, { class: "button small" });
  const caveat = h("p", "muted", "A branch keeps the run's own settings, whatever the sliders say.");
  const typed = h("input", { required: true, placeholder: "or type one", "aria-label": "A token to branch with" });
  const hint = h("span", "muted grow", "Choose a token to branch with it.");
  const go = h("button", "button small", icon("branch"), "Branch");
  const refused = await render().catch(async (error) => {
    if (!Object.keys(changes).length) throw error;
    for (const name of Object.keys(changes)) delete changes[name];
    await render();
    return notice(`The link's settings were put back to the run's. ${harmless(error.message)}`);
  });
  fill(controls, sliders({ ...run.sampler, ...changes }, slide));
  return {
    reset,
    odds: [
      refused ?? null,
      controls,
      odds,
      form("row branching", () => branch(typed.value), hint, typed, go),
      caveat,
      branching,
    ],
    drawMore: button("Draw 100", drawMore, { class: "button small" }),
    draw: [bar, counts],
  };
}
