/** Editing what a run was sent, and asking again. @import {Run} from "../types.js" */

import { ask, follow, link } from "../api.js";
import { h } from "../dom.js";
import { harmless } from "../format.js";
import { field, form } from "./controls.js";
import { attempt, card, fold } from "./widgets.js";

/**
 * @param {Run} run
 * @param {{name: string, text: string}[]} texts
 * @param {AbortSignal} signal
 */
function editor(run, texts, signal) {
  const boxes = texts.map(({ text }) => {
    const rows = Math.min(12, text.split("\n").length + Math.ceil(text.length / 120));
    return Object.assign(h("textarea", { rows, dir: "auto" }), { value: text });
  });
  // A box turns every line end into a line feed. So only edited texts are sent, with the line ends that they had.
  const first = boxes.map((box) => box.value);
  const edited = () =>
    boxes.flatMap(({ value }, n) =>
      value === first[n] ? [] : [[n, texts[n].text.includes("\r\n") ? value.replaceAll("\n", "\r\n") : value]],
    );
  const place = h("div");
  const submit = () =>
    attempt(place, "Writing", signal, async (stop, hear) => {
      const { id } = await follow(
        `runs/${run.id}/rerun`,
        stop,
        { texts: Object.fromEntries(edited()), load: true },
        hear,
      );
      location.hash = link("runs", id);
    });
  const action = run.must_ask ? `Load ${harmless(run.model)} and rerun` : "Rerun";
  const fields = texts.map(({ name, text }, n) => text && field(harmless(name), boxes[n]));
  return [form("stack", submit, fields, h("div", "row", h("button", "button primary", action))), place];
}

/** @param {Run} run @param {AbortSignal} signal */
export function rerunCard(run, signal) {
  const opened = () => {
    const place = h("div", "stack");
    attempt(place, "Reading the request", signal, async (stop) =>
      editor(run, await ask(`runs/${run.id}/texts`, stop), signal),
    );
    return place;
  };
  return card("Try a change", "with the same settings and seed", fold("Edit the prompt and rerun", opened));
}
