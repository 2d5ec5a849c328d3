/** Training runs and their loss curves. @import {Page} from "../types.js" */

import { ask, link, poll } from "../api.js";
import { fill, h, refill } from "../dom.js";
import { fixed, harmless, number, short, when } from "../format.js";
import { curves } from "../parts/charts.js";
import { card, empty, failure, heading, stats, table, upTo } from "../parts/widgets.js";

/**
 * @typedef {object} Training
 * @property {string} id
 * @property {string} folder
 * @property {string} [problem] Why its curve cannot be read.
 * @property {string} started
 * @property {string} method
 * @property {string | null} parent
 * @property {number} steps
 * @property {number} done
 * @property {{step: number, loss: number}[]} points
 * @property {{step: number, loss: number | null, bits_per_byte: number | null, sample: string}[]} checks
 */

/** @param {number | null | undefined} value */
function figure(value) {
  return typeof value === "number" ? fixed(value, 3) : "–";
}

/** @param {Page} page */
export async function trainingsView({ signal }) {
  /** @type {Training[]} */
  const all = await ask("training", signal);
  const rows = all.map((one) => {
    const name = h("a", { href: link("training", one.id) }, short(one.folder));
    if (one.problem) return [name, h("span", "prose bad", harmless(one.problem))];
    return [
      name,
      harmless(one.method),
      `${number(one.done)} of ${number(one.steps)}`,
      figure(one.points[0]?.loss),
      when(one.started),
    ];
  });
  return [
    heading("Training", { about: "The models that were trained here." }),
    rows.length
      ? h("section", "card", table("Training runs", ["checkpoint", "method", ">steps", ">last loss", "?started"], rows))
      : empty("Nothing has been trained", h("p", "muted", "Make a model with ", h("code", "", "tokenglass train"))),
  ];
}

/** @param {Training} training */
function progress({ steps, done, points, checks }) {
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
      ["Steps", `${number(done)} of ${number(steps)}`, done < steps ? "unfinished" : "finished"],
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
  const path = `training/${encodeURIComponent(args[0])}`;
  /** @type {Training} */
  let training = await ask(path, signal);
  const [body, problem] = [h("div", "stack wide", progress(training)), h("div")];
  const refresh = async () => {
    const before = training.done;
    training = await ask(path, signal);
    fill(problem);
    if (training.done !== before) refill(body, progress(training));
  };
  poll(
    async () => training.done < training.steps && refresh().catch((error) => fill(problem, failure(error))),
    3000,
    signal,
  );
  const origin = training.parent ? `${training.method}, from ${training.parent}` : training.method;
  const about = [training.folder, origin, when(training.started)].map((text) => h("span", "", harmless(text)));
  return [heading(short(training.folder), { trail: [upTo("Training")], about }), problem, body];
}
