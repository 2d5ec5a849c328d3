/** Give the model a text, and watch or steer each step. @import {Page} from "../types.js" */

import { follow } from "../api.js";
import { fill, h } from "../dom.js";
import { field, form, segments, sliders, slidersIn } from "../parts/controls.js";
import { examples, exampleWanted } from "../parts/examples.js";
import { icon } from "../parts/icons.js";
import { stage } from "../parts/stage.js";
import { attempt, button, empty, heading, runLink } from "../parts/widgets.js";

/** @param {Page} page */
export async function playgroundView({ about: { model }, query, signal, remember }) {
  const title = heading("Playground", { about: "Watch the model write, pause it, and pick a token yourself." });
  if (!model) {
    const command = h("code", "", "tokenglass serve -m MODEL");
    return [title, empty("No model is loaded", h("p", "muted", "Start the page with ", command, " to write here."))];
  }
  const changes = slidersIn(query);
  let [raw, current] = [query.has("raw") || !model.chats, new AbortController()];
  let after = query.get("after") || null;
  const prompt = h("textarea", { rows: 4, required: true, dir: "auto" }, query.get("prompt"));
  const system = h("textarea", { rows: 2, placeholder: "The template's own", dir: "auto" }, query.get("system"));
  const seed = h("input", {
    type: "number",
    min: 0,
    max: Number.MAX_SAFE_INTEGER,
    placeholder: "Any",
    value: query.get("seed"),
  });
  const length = h("input", { type: "number", min: 1, required: true, value: query.get("max_tokens") ?? 128 });
  const systemField = field("System prompt", system);
  const following = h("div", "row");
  const place = h("div", "stack wide", empty("Try an example", examples(model, signal)));

  const asked = () => ({
    prompt: prompt.value,
    raw: raw && !after,
    system: (!raw && !after && system.value) || null,
    after,
  });
  const chosen = () => ({ ...changes, seed: seed.value ? seed.valueAsNumber : null, max_tokens: length.valueAsNumber });
  const keep = () => remember({ ...asked(), system: system.value, ...chosen() });

  async function start(/** @type {boolean} */ playing) {
    if (!panel.reportValidity()) return;
    current.abort();
    current = new AbortController();
    const lasting = AbortSignal.any([signal, current.signal]);
    const asking = { ...asked(), settings: chosen() };
    const own = h("div", "stack wide");
    let focus = () => {};
    keep();
    place.replaceChildren(own);
    await attempt(own, "Reading the prompt", lasting, async (stop, hear) => {
      const made = stage(await follow("walks", stop, asking, hear), playing, lasting, asking.raw ? null : goOn);
      focus = made.focus;
      return made.content;
    });
    focus();
  }

  /** The next prompt follows this run's answer, or opens a new chat. @param {string | null} run */
  function goOn(run) {
    [after, prompt.value] = [run, ""];
    drawMode();
    keep();
    prompt.focus();
  }

  function drawMode() {
    [systemField.hidden, kinds.hidden, following.hidden] = [
      raw || after !== null,
      after !== null || !model?.chats,
      !after,
    ];
    const afresh = button("New chat", () => goOn(null), { class: "button small" });
    fill(following, after && [h("span", "", "A reply to ", runLink(after)), afresh]);
  }

  const kinds = segments("Kind of prompt", ["Chat", "Raw text"], raw ? "Raw text" : "Chat", (mode) => {
    raw = mode !== "Chat";
    drawMode();
  });
  drawMode();
  prompt.addEventListener(
    "keydown",
    (event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && start(true),
  );
  const panel = form(
    "card",
    () => start(true),
    kinds,
    following,
    field("Prompt", prompt),
    systemField,
    sliders({ ...model.sampler, ...changes }, (name, value) => Object.assign(changes, { [name]: value })),
    h("div", "halves", field("Seed", seed), field("Most tokens", length)),
    h(
      "div",
      "halves",
      h("button", "button primary", icon("play"), "Write"),
      button([icon("step"), "Start paused"], () => start(false)),
    ),
  );
  if (exampleWanted()) start(true);
  return [title, h("div", "playground", panel, place)];
}
