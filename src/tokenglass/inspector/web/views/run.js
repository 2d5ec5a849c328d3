/** One run: what came back, how probable that was, and what was sent. @import {Page, Run} from "../types.js" */

import { exported, link, query, request, runNamed } from "../api.js";
import { download, fill, h } from "../dom.js";
import { counted, fixed, harmless, number, percent, probabilityOf, running, when } from "../format.js";
import { familyCard } from "../parts/family.js";
import { icon } from "../parts/icons.js";
import { recordedOdds } from "../parts/odds.js";
import { answer, chanceOf, chip, legend } from "../parts/passage.js";
import { promptCard } from "../parts/prompt.js";
import { rerunCard } from "../parts/rerun.js";
import { timelineCard } from "../parts/timeline.js";
import {
  attempt,
  badge,
  button,
  card,
  fold,
  heading,
  mayExport,
  notice,
  runLink,
  stats,
  table,
  upTo,
} from "../parts/widgets.js";

const MOST_TIES = 12;
const ALWAYS_SHOWN = ["temperature", "seed", "context"];

/** The power in "1 in 10^25.8" is set high, and a screen reader still hears the mark. @param {string} chance */
function raised(chance) {
  const [base, power] = chance.split("^");
  return [base, power && h("sup", "", h("span", "unseen", "^"), power)];
}

/** An endpoint's times are those of its reply's arrival, which may be all at once. @param {Run} run */
function figures({ endpoint, usage, chance, timing, speed, stop_reason, stop_meaning, stop_detail }) {
  const count = (/** @type {number | null} */ tokens) => (tokens === null ? "not given" : counted(tokens, "token"));
  const cached = usage.cached_tokens !== null && `${number(usage.cached_tokens)} cached`;
  const read = !endpoint && `read in ${fixed(timing.prompt_seconds, 2)}\u00a0s`;
  return stats([
    ["Prompt", count(usage.prompt_tokens), [cached, read].filter(Boolean).join(", ")],
    ["Answer", count(usage.completion_tokens), speed !== null && `${fixed(speed, 1)} tokens a second`],
    chance && ["Chance of this exact text", raised(chance[0]), [raised(chance[1]), " with these settings"]],
    ["Stopped by", harmless(stop_reason), stop_detail ? harmless(JSON.stringify(stop_detail)) : stop_meaning],
  ]);
}

/** @param {Run} run @param {number} step */
function stepLink(run, step, label = String(step)) {
  return h("a", { href: link("runs", run.id, "steps", step) }, label);
}

/** @param {Run} run */
function nearTies(run) {
  const { near_ties: ties, steps } = run;
  if (ties === null) return h("p", "muted", "Near ties are unknown: the run kept fewer than two alternatives a step.");
  if (!ties.length) return h("p", "muted", "No step was a near tie.");
  const gap = (/** @type {number} */ n) => steps[n].top[0].logprob - steps[n].top[1].logprob;
  const closest = ties.toSorted((a, b) => gap(a) - gap(b)).slice(0, MOST_TIES);
  const rivals = (/** @type {number} */ n) =>
    steps[n].top.slice(0, 2).flatMap((one) => [chip(one.token), percent(probabilityOf(one.logprob))]);
  const rows = closest.sort((a, b) => a - b).map((n) => [stepLink(run, n), ...rivals(n), chip(steps[n].token)]);
  const some = ties.length > MOST_TIES ? `, the closest ${MOST_TIES}` : "";
  return fold(counted(ties.length, "near tie") + some, () => [
    h("p", "muted", "The runner-up was at least two thirds as probable as the best token."),
    table("Near ties", [">step", "best", ">model", "runner-up", ">model", "taken"], rows),
  ]);
}

/** @param {Run} run */
function everyStep(run) {
  const share = (/** @type {number | null | undefined} */ given) => (typeof given === "number" ? percent(given) : "–");
  const rows = run.steps.map((step, n) => [
    stepLink(run, n),
    chip(step.token, chanceOf(step)),
    step.id ?? "–",
    share(chanceOf(step)),
    share(step.probability),
    step.forced ? "forced" : step.draw === null ? "–" : fixed(step.draw, 6),
  ]);
  return table("Every step", [">step", "token", ">id", ">model", ">after stages", ">draw"], rows);
}

/** @param {Run} run */
function answerCard(run) {
  if (!run.steps.length) {
    const reason = run.text ? "The endpoint gave no tokens or probabilities." : "The model wrote nothing.";
    return card("Answer", null, run.text && h("div", "passage", harmless(run.text)), h("p", "muted", reason));
  }
  const peek = h("div", "peek");
  const look = (/** @type {number} */ n) =>
    fill(
      peek,
      h("div", "card-head", h("h3", "", `Step ${n}`), stepLink(run, n, "Open this step")),
      recordedOdds(run.steps[n]),
    );
  look(run.near_ties?.[0] ?? 0);
  const overruled =
    run.overruled.length > 0 &&
    h(
      "p",
      "row",
      h("span", "muted", "The grammar removed the model's best token at steps"),
      run.overruled.map((n) => stepLink(run, n)),
    );
  const cut = run.stop_reason === "stop_string" && !run.endpoint;
  const unsent = cut && h("p", "muted", "What is struck out was cut by the stop string, and the client never got it.");
  const lists = [nearTies(run), fold("Every step", () => everyStep(run))];
  // An endpoint may give probabilities for a part of its answer alone.
  const partial =
    run.endpoint &&
    !running(run.steps.map((step) => step.token))
      .join("")
      .includes(harmless(run.text));
  const whole = partial && [h("div", "passage", harmless(run.text)), h("h3", "", "The tokens that have probabilities")];
  return card(
    "Answer",
    "Point at a token for its rivals, and open it to see how it was chosen",
    h(
      "div",
      "answer",
      h("div", "stack", whole, answer(run, { look }), unsent, legend(), overruled, h("div", "", lists)),
      peek,
    ),
  );
}

/** @param {Run} run */
function replyCard({ reply }) {
  const block = (/** @type {string} */ title, /** @type {string | null} */ text) =>
    text && h("div", "", h("h3", "", harmless(title)), h("div", "part-text", harmless(text)));
  const calls = reply?.tool_calls.map((call) => block(`Call to ${call.name}`, call.arguments));
  return (
    reply &&
    card(
      "The answer, taken apart",
      null,
      block("Reasoning, as the model wrote it", reply.reasoning),
      block("Content", reply.content),
      calls,
    )
  );
}

/** @param {Run} run */
function settingsCard(run) {
  const entry = (/** @type {string} */ name, /** @type {string} */ value, source = "") =>
    h(
      "div",
      "",
      h("dt", "", name),
      h("dd", "", h("code", "", harmless(value)), source && h("span", "muted", ` ${harmless(source)}`)),
    );
  const list = (/** @type {Run["settings"]} */ settings) =>
    h(
      "dl",
      "settings",
      settings.map(({ name, value, source }) => entry(name, value, source)),
    );
  const stated = run.settings.filter(({ name, source }) => source !== "default" || ALWAYS_SHOWN.includes(name));
  const numerics = Object.entries(run.numerics ?? {}).map(([name, value]) =>
    entry(name, String(value ?? "none"), "numerics"),
  );
  const rest = () => [
    list(run.settings.filter((setting) => !stated.includes(setting))),
    h("dl", "settings", numerics),
    run.digest && h("p", "muted", "Digest ", h("code", "", run.digest)),
  ];
  return card("Settings", "each with where it came from", list(stated), fold("Defaults and numerics", rest));
}

/** @param {Page} page */
export async function runView({ about: { model }, args, signal }) {
  const run = await runNamed(args[0], signal);
  const saving = h("div");
  const save = async () =>
    (await mayExport()) &&
    attempt(saving, "Making the file", signal, async (stop) => {
      download(`run-${run.id}.html`, await (await request(`runs/${run.id}/export`, stop)).text());
    });
  const about = [
    h("span", "", harmless(run.model)),
    h("span", "", when(run.timing.started)),
    run.parent && h("span", "", "from ", runLink(run.parent)),
    run.endpoint && badge(`observed at ${harmless(run.endpoint)}`, "warn"),
    run.foreign && badge("from elsewhere"),
    Object.entries(run.tags).map((tag) => badge(harmless(tag.join("=").slice(0, 60)))),
  ];
  const explainable = run.kind === "exact" && run.steps.length > 0;
  const actions = !exported && [
    model?.chats &&
      run.is_chat &&
      h("a", { class: "button", href: link("playground") + query({ after: run.id }) }, "Reply"),
    explainable && h("a", { class: "button", href: link("runs", run.id, "inside", 0) }, "Heat maps"),
    explainable && h("a", { class: "button", href: link("why", run.id) }, "What does it rest on?"),
    button([icon("save"), "Export"], save),
  ];
  const trail = [upTo("Runs"), h("span", "id", run.id)];
  return [
    heading(harmless(run.question).trim() || `Run ${run.id}`, { trail, about, actions }),
    saving,
    [...run.interventions, ...run.notices].map((text) => notice(harmless(text))),
    figures(run),
    answerCard(run),
    replyCard(run),
    timelineCard(run, signal),
    familyCard(run, signal),
    promptCard(run),
    !exported && run.kind === "exact" && rerunCard(run, signal),
    settingsCard(run),
  ];
}
