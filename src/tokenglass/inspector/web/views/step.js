/** The journey of one token, from the text before it to the draw. @import {Child} from "../dom.js" */
/** @import {Page, Run, StepView} from "../types.js" */

import { exported, follow, link, pause, runNamed } from "../api.js";
import { fill, h } from "../dom.js";
import { counted, number } from "../format.js";
import { consent } from "../parts/consent.js";
import { slidersIn } from "../parts/controls.js";
import { countsBehind } from "../parts/counts.js";
import { familyCard } from "../parts/family.js";
import { icon } from "../parts/icons.js";
import { attention, embedding, layers } from "../parts/inside.js";
import { answer, chanceOf, chip } from "../parts/passage.js";
import { liveSampler, recordedSampler } from "../parts/sampler.js";
import { attempt, button, card, heading, message, notice, runLink, upTo } from "../parts/widgets.js";

const [AROUND, LAST_TOKENS] = [40, 7];

/** A numbered stop on the journey. It shows once it has something to show. @param {string} title */
function station(title) {
  const [aside, body] = [h("span", "row"), h("div", "stack")];
  const element = card(title, aside, body);
  element.classList.add("station");
  element.hidden = true;
  const show = (/** @type {Child} */ remark, /** @type {Child} */ content) => {
    fill(aside, remark);
    fill(body, content);
    element.hidden = !content;
  };
  return { element, show };
}

/** @param {Run} run @param {number} step */
function lastTokens({ prompt, steps }, step) {
  const before = [...prompt.tokens.map((token, n) => ({ token, id: prompt.ids[n] })), ...steps.slice(0, step)];
  const cells = before.slice(-LAST_TOKENS).map(({ token, id }) => h("li", "", chip(token), h("span", "muted", id)));
  return h("ol", { class: "ids", "aria-label": "The last tokens and their ids" }, cells);
}

/** The answer on one line, with this step in the middle. @param {Run} run @param {number} step */
function strip(run, step) {
  const line = answer(run, { start: Math.max(0, step - AROUND), stop: step + AROUND, current: step, arrows: false });
  const centre = () => {
    const current = /** @type {HTMLElement} */ (line.querySelector("[aria-current]"));
    line.scrollLeft = current.offsetLeft - line.clientWidth / 2;
  };
  new ResizeObserver(centre).observe(line); // which first hears of it as it joins the page
  return h("div", "card strip", line);
}

/** @type {Run | null} The run whose step is showing, or is about to. */
let stepped = null;

/** The link says where the user is, since quick presses come before the view has been drawn. @param {number} by */
function move(by) {
  const [, name, step, rest] = /^#\/runs\/([^/]+)\/steps\/(\d+)\/?(\?.*)?$/.exec(location.hash) ?? [];
  const [run, next] = [stepped, Number(step) + by];
  if (!run || !(run.id.startsWith(name) || name === "last")) return false;
  if (next in run.steps) location.hash = link("runs", run.id, "steps", next) + (rest ?? "");
  return true;
}

addEventListener("keydown", (event) => {
  const by = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  const taken = event.target instanceof Element && event.target.closest("input, select, .scroller, dialog");
  if (by && !taken && !event.defaultPrevented && !event.altKey && !event.metaKey && move(by)) event.preventDefault();
});

/** Buttons for the steps on either side. The arrow keys do the same. */
function neighbours(/** @type {Run} */ run, /** @type {number} */ step) {
  const arrow = (/** @type {"back" | "next"} */ name, /** @type {string} */ label, /** @type {number} */ by) =>
    button(icon(name), () => move(by), { "aria-label": label, "data-key": name, disabled: !(step + by in run.steps) });
  const maps = h("a", { class: "button", href: link("runs", run.id, "inside", step) }, "Heat maps");
  return [
    !exported && run.kind === "exact" && maps,
    arrow("back", "Previous step", -1),
    h("span", "muted", `${number(step)} / ${number(run.steps.length - 1)}`),
    arrow("next", "Next step", 1),
  ];
}

/** @param {Page} page */
export async function stepView({ args, query, signal, remember }) {
  const [run, step] = [await runNamed(args[0], signal, true), Number(args[1])];
  if (!/^\d+$/.test(args[1]) || step >= run.steps.length) {
    throw new Error(`Run ${run.id} has ${counted(run.steps.length, "step")}, counted from 0, and none is ${args[1]}.`);
  }
  stepped = run;
  const taken = run.steps[step];
  const titles = [
    "Text becomes ids",
    "Counts give the probabilities",
    "The last id becomes a vector",
    "Layers work on it",
    "Logits pass through the stages",
    "One draw picks the token",
  ];
  const [ids, counts, vector, depth, odds, draw] = titles.map(station);
  const [state, looking, attending] = [h("div"), h("div"), h("div")];
  const inModel = h("div", "stack wide", ids.element, counts.element, vector.element, depth.element, looking);
  const journey = h("div", "columns journey", inModel, h("div", "stack wide", odds.element, draw.element));
  const changes = slidersIn(query);
  journey.classList.toggle("flat", Boolean(exported || run.must_ask || run.kind !== "exact"));
  const [layer, head] = ["layer", "head"].map((name) =>
    /^\d+$/.test(query.get(name) ?? "") ? Number(query.get(name)) : undefined,
  );
  const chosen = { layer, head };
  const keep = () => remember({ ...changes, ...chosen });
  const path = `runs/${run.id}/steps/${step}`;

  const recorded = recordedSampler(taken);
  odds.show("from the record", recorded.odds);
  draw.show("", recorded.draw);
  if (run.kind === "exact") ids.show(`${counted(run.prompt.ids.length + step, "token")} so far`, lastTokens(run, step));

  const lookInside = () =>
    attempt(looking, "Looking inside the model", signal, async (stop) => {
      const inside = await follow(`${path}/inside`, stop, {});
      vector.show(counted(inside.embedding.length, "number"), embedding(inside));
      depth.show(counted(inside.guesses.length - 1, "layer"), layers(inside));
      const remark = "Where the last token looked. A weight shows what was read, not what mattered.";
      fill(attending, card("Attention", remark, attention(inside, run, step, chosen, keep, signal)));
    });
  /** @type {Promise<void> | undefined} */
  let looked;
  const compute = (/** @type {boolean} */ load) =>
    attempt(state, "Computing this step again", signal, async (stop, hear) => {
      const reached = await follow(`${path}/reach`, stop, { load }, hear);
      run.must_ask = false;
      const drawn = (/** @type {StepView} */ view) => {
        counts.show("", view.counts && countsBehind(view.counts, reached.rule));
        keep();
      };
      const live = await liveSampler(run, step, changes, drawn, signal);
      odds.show(live.reset, live.odds);
      draw.show(live.drawMore, live.draw);
      journey.classList.toggle("flat", !reached.layers);
      if (reached.layers) looked = lookInside();
      else if (!reached.rule) {
        fill(looking, notice("This model is no transformer, so it has no embedding, layers or attention to show."));
      }
    });

  if (run.kind !== "exact") {
    fill(state, notice("An endpoint wrote this run, so there is nothing to show but what it reported."));
  } else if (exported) {
    fill(
      state,
      notice(
        message(
          "This is the record. For sliders, attention and branches, save the run file below and open it with `tokenglass show FILE --web`.",
        ),
      ),
    );
  } else if (run.must_ask) {
    fill(
      state,
      consent([run], "This is the record. Sliders, attention and branches need", () => compute(true)),
    );
  } else {
    await Promise.race([compute(false).then(() => looked), pause(450)]); // most often in time to spare a flicker
  }
  const trail = [upTo("Runs"), runLink(run.id), `Step ${step}`];

  return [
    heading([`Step ${step} `, chip(taken.token, chanceOf(taken))], { trail, actions: neighbours(run, step) }),
    strip(run, step),
    state,
    journey,
    attending,
    familyCard(run, signal),
  ];
}
