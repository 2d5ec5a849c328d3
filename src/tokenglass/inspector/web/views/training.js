/** Training runs and their loss curves. @import {Page} from "../types.js" */

import { ask, link, poll } from "../api.js";
import { fill, h, refill } from "../dom.js";
import { fixed, harmless, number, short, when } from "../format.js";
import { curves } from "../parts/charts.js";
import { badge, card, empty, failure, heading, stats, table, upTo } from "../parts/widgets.js";

/**
 * @typedef {object} Training
 * @property {string} id
 * @property {string} folder
 * @property {string} [problem] Why its curve cannot be read.
 * @property {string} started
 * @property {string} method
 * @property {string | null} parent
 * @property {boolean} running
 * @property {Record<string, unknown>} [settings] Of a count model, which has these in place of a curve.
 * @property {string[]} [files]
 * @property {number} steps
 * @property {number} done
 * @property {{step: number, loss: number}[]} points
 * @property {{step: number, loss: number | null, bits_per_byte: number | null, sample: string}[]} checks
 */

/** @param {number | null | undefined} value */
function figure(value) {
  return typeof value === "number" ? fixed(value, 3) : "–";
}

/** @param {Training} training */
function state({ done, steps, running }) {
  return done === steps ? "finished" : running ? "training" : "stopped";
}

/** @param {Training[]} all */
function listed(all) {
  const rows = all.map((one) => {
    const name = h(
      "a",
      { href: link("training", one.id), title: harmless(one.folder), "data-key": one.id },
      short(one.folder),
    );
    if (one.problem) return [name, h("span", "prose bad", harmless(one.problem))];
    return [
      name,
      one.settings ? "counting" : harmless(one.method),
      badge(state(one), { training: "good", stopped: "warn", finished: "" }[state(one)]),
      !one.settings && `${number(one.done)} of ${number(one.steps)}`,
      figure(one.points[0]?.loss),
      when(one.started),
    ];
  });
  const headings = ["model", "method", "state", ">steps", ">last loss", "?started"];
  return rows.length
    ? h("section", "card", table("Training runs", headings, rows))
    : empty("Nothing has been trained", h("p", "muted", "Make a model with ", h("code", "", "tokenglass train")));
}

/**
 * Draw what a path gives, and again whenever that changes.
 *
 * @template Data
 * @param {string} path
 * @param {(data: Data) => import("../dom.js").Child} draw
 * @param {AbortSignal} signal
 */
async function watched(path, draw, signal) {
  /** @type {Data} */
  let data = await ask(path, signal);
  const [body, problem] = [h("div", "stack wide", draw(data)), h("div")];
  const refresh = async () => {
    const before = JSON.stringify(data);
    data = await ask(path, signal);
    fill(problem);
    if (JSON.stringify(data) !== before) refill(body, draw(data));
  };
  poll(() => refresh().catch((error) => fill(problem, failure(error))), 2000, signal);
  return { data, content: [problem, body] };
}

/** @param {Page} page */
export async function trainingsView({ signal }) {
  const { content } = await watched("training", listed, signal);
  return [heading("Training", { about: "The models that were trained here." }), content];
}

/** @param {Training} training */
function progress(training) {
  const { steps, done, points, checks, settings, files } = training;
  if (settings) {
    const rows = Object.entries({ ...settings, files: files?.join(", ") }).map(([name, value]) => [
      name,
      harmless(`${value}`),
    ]);
    return card(
      "A count model",
      "It is counted in one pass, so it has no loss curve",
      table("Settings", ["setting", "value"], rows),
    );
  }
  const held = checks.filter((check) => check.loss !== null);
  const places = (/** @type {{step: number, loss: number | null}[]} */ all) =>
    all.map(({ step, loss }) => /** @type {[number, number]} */ ([step, loss ?? 0]));
  const heldOut = held.length
    ? [{ kind: "held-out", meaning: "held-out text (dots)", points: places(held), dotted: true }]
    : [];
  const series = [{ kind: "trained", meaning: "training batch", points: places(points) }, ...heldOut];
  const rows = checks.map((check) => [
    number(check.step),
    figure(check.loss),
    figure(check.bits_per_byte),
    h("span", "prose", harmless(check.sample)),
  ]);
  const last = held.at(-1);
  return [
    stats([
      ["Steps", `${number(done)} of ${number(steps)}`, state(training).replace("stopped", "stopped; --resume goes on")],
      ["Training loss", figure(points.at(-1)?.loss), `from ${figure(points[0]?.loss)}`],
      last !== undefined && ["Held-out loss", figure(last.loss), `${figure(last.bits_per_byte)} bits a byte`],
    ]),
    card(
      "Loss",
      `in nats a token${points.length < done ? `, at ${number(points.length)} of the steps` : ""}`,
      curves("The loss at each step", steps, series),
    ),
    rows.length > 0 &&
      card(
        "What it wrote along the way",
        null,
        table("Checks", [">step", ">held-out loss", "?>bits a byte", "sample"], rows),
      ),
  ];
}

/** @param {Page} page */
export async function trainingView({ args, signal }) {
  const { data: training, content } = await watched(`training/${encodeURIComponent(args[0])}`, progress, signal);
  const origin = training.parent ? `${training.method}, from ${training.parent}` : training.method;
  const about = [training.folder, origin, when(training.started)].map((text) => h("span", "", harmless(text)));
  return [heading(short(training.folder), { trail: [upTo("Training")], about }), content];
}
