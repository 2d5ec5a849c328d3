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
  let after = query.get("after") || null;
  let [raw, current] = [!after && (query.has("raw") || !model.chats), new AbortController()];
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
  const welcome = empty("Try an example", examples(model, signal));
  const place = h("div", "stack wide", welcome);

  const asked = () => ({
    prompt: prompt.value,
    raw,
    system: (!raw && !after && system.value) || null,
    after,
  });
  const chosen = () => ({ ...changes, seed: seed.value ? seed.valueAsNumber : null, max_tokens: length.valueAsNumber });
  const keep = () => remember({ ...asked(), system: system.value, ...chosen() });

  /** @type {ReturnType<typeof stage> | null} */
  let staged = null;

  /** A new message follows the answer before it, which ends first if it is still being written. */
  async function start(/** @type {boolean} */ playing) {
    if (!panel.reportValidity()) return;
    if (!raw && staged && !(await staged.end())) return;
    await write(asked(), playing);
  }

  /** @param {ReturnType<typeof asked>} asking @param {boolean} playing */
  async function write(asking, playing) {
    current.abort();
    current = new AbortController();
    const [lasting, own] = [AbortSignal.any([signal, current.signal]), h("div", "stack wide")];
    const events = {
      ended: (/** @type {string} */ run) => asking.raw || raw || goOn(run),
      again: () => length.reportValidity() && write(asking, true),
    };
    staged = null;
    goOn(asking.after);
    place.replaceChildren(own);
    await attempt(own, "Reading the prompt", lasting, async (stop, hear) => {
      const opening = await follow("walks", stop, { ...asking, settings: chosen() }, hear);
      const made = stage(opening, playing, lasting, events);
      staged = made;
      if (!asking.raw && prompt.value === asking.prompt) prompt.value = "";
      requestAnimationFrame(made.focus);
      drawMode();
      return made.content;
    });
  }

  /** The next message follows this run's answer, or opens a new chat. @param {string | null} run */
  function goOn(run) {
    after = run;
    drawMode();
    keep();
  }

  function newChat() {
    current.abort();
    staged = null;
    fill(place, welcome);
    goOn(null);
    prompt.focus();
  }

  function drawMode() {
    const chatting = after !== null || (staged !== null && !raw);
    [systemField.hidden, kinds.hidden, following.hidden] = [raw || chatting, chatting || !model?.chats, !chatting];
    const which = after ? ["A reply to ", runLink(after)] : "The next message follows this answer";
    fill(following, h("span", "", which), button("New chat", newChat, { class: "button small" }));
  }

  const kinds = segments("Kind of prompt", ["Chat", "Raw text"], raw ? "Raw text" : "Chat", (mode) => {
    [raw, staged] = [mode !== "Chat", null];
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
