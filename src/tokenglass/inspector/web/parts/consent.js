/** @import {Run} from "../types.js" */

import { h } from "../dom.js";
import { harmless } from "../format.js";
import { button, notice } from "./widgets.js";

/**
 * Ask before a model is loaded.
 *
 * @param {Run[]} runs
 * @param {string} gain What loading it makes possible.
 * @param {() => unknown} load
 */
export function consent(runs, gain, load) {
  const names = [...new Set(runs.map((run) => harmless(run.model)))];
  const origin = runs.some((run) => run.foreign)
    ? "The run came from elsewhere, so the model that it names may have to be downloaded."
    : "It takes memory beside the model that is being served.";
  return notice(
    h("p", "", `${gain} `, h("b", "", names.join(" and ")), `, which is not loaded. ${origin}`),
    button("Load the model", load, { class: "button primary" }),
  );
}
