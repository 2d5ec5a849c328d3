/** Heat maps of one step: what each head adds to its token, the logit lens, and attention. */
/** @import {Page} from "../types.js" */

import { follow, link, query, runNamed } from "../api.js";
import { fill, h } from "../dom.js";
import { consent } from "../parts/consent.js";
import { field, form, select } from "../parts/controls.js";
import { ablation, heatMap } from "../parts/heat.js";
import { answer, chanceOf, chip } from "../parts/passage.js";
import { attempt, card, heading, notice, runLink, upTo } from "../parts/widgets.js";

/** @param {Page} page */
export async function insideView({ args, query: given, signal, remember }) {
  const [run, step] = [await runNamed(args[0], signal, true), Number(args[1])];
  if (!run.steps[step]) throw new Error(`Run ${run.id} has no step ${args[1]}.`);
  const [path, token] = [`runs/${run.id}/steps/${step}`, given.get("token") || null];
  const [body, { place, ablate }] = [h("div", "stack wide"), ablation(run, signal)];

  /** @param {string} name @param {object} asked @param {typeof ablate} [choose] */
  function map(name, asked, choose) {
    const own = h("div", "stack");
    attempt(own, "Computing", signal, async (stop) => heatMap(await follow(`${path}/${name}`, stop, asked), choose));
    return own;
  }

  /** @param {[number, number][]} attending Each layer that has attention, with its number of heads. */
  function attentionCard(attending) {
    const heads = new Map(attending.map(([layer, count]) => [String(layer), count]));
    const usual = String(attending[Math.floor(attending.length * 0.75)][0]);
    const chosen = { layer: given.get("layer") ?? "", head: given.get("head") ?? "" };
    const [controls, shown] = [h("div", "row"), h("div")];
    const draw = (/** @type {Partial<typeof chosen>} */ changed) => {
      Object.assign(chosen, changed);
      remember({ token, ...chosen });
      fill(shown, map("pattern", { layer: Number(chosen.layer), head: chosen.head ? Number(chosen.head) : null }));
    };
    if (!heads.has(chosen.layer)) chosen.layer = usual;
    /** @type {(names: string[]) => [string, string][]} */
    const choices = (names) => names.map((name) => [name, name || "Mean of all"]);
    const numbers = Array.from({ length: Math.max(...heads.values()) }, (_, n) => String(n));
    fill(
      controls,
      field(
        "Layer",
        select(choices([...heads.keys()]), chosen.layer, (layer) => draw({ layer })),
      ),
      field(
        "Head",
        select(choices(["", ...numbers]), chosen.head, (head) => draw({ head })),
      ),
    );
    draw({});
    return card("Attention", null, controls, shown);
  }

  const compute = (/** @type {boolean} */ load) =>
    attempt(body, "Computing this step again", signal, async (stop, hear) => {
      const reached = await follow(`${path}/reach`, stop, { load }, hear);
      if (!reached.layers) return notice("This model is no transformer, so it has no layers to look into.");
      const hint = "Click a head to ablate it and see the new answer";
      return [
        card("Heads", hint, map("contributions", { token }, ablate), place),
        card("Layers", "the last positions", map("lens", { token })),
        attentionCard(reached.attending),
      ];
    });
  if (run.must_ask)
    fill(
      body,
      consent([run], "Heat maps need", () => compute(true)),
    );
  else compute(false);

  const typed = h("input", { value: token, placeholder: "The one that was taken", "data-key": "token" });
  const followToken = () => {
    location.hash = link("runs", run.id, "inside", step) + query({ token: typed.value });
  };
  const actions = form("row asking", followToken, field("Follow a token", typed), h("button", "button", "Show"));
  const back = h("a", { href: link("runs", run.id, "steps", step) }, `Step ${step}`);
  const title = [`Inside step ${step} `, chip(run.steps[step].token, chanceOf(run.steps[step]))];
  const around = { start: Math.max(0, step - 40), stop: step + 40, current: step, view: "inside" };
  return [
    heading(title, { trail: [upTo("Runs"), runLink(run.id), back], actions }),
    h("div", "card", answer(run, around)),
    body,
  ];
}
