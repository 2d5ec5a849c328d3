/** Things to try, one click each. @import {Page, Served} from "../types.js" */

import { follow, link, query } from "../api.js";
import { h } from "../dom.js";
import { attempt, button } from "./widgets.js";

const WATCHED = [
  {
    title: "Watch it write",
    remark: "See the odds behind each token as it is chosen.",
    asking: { prompt: "Why is the sky blue?", temperature: 0.7, max_tokens: 48 },
  },
  {
    title: "Turn up the temperature",
    remark: "Unlikely tokens get their chance, and the text wanders.",
    asking: { prompt: "Once upon a time, in a", raw: true, temperature: 1.3, max_tokens: 40 },
  },
];

let wanted = false;

/** Whether an example was just clicked. A link alone never starts the model. */
export function exampleWanted() {
  const was = wanted;
  wanted = false;
  return was;
}

/**
 * @param {number} amount
 * @param {Served} model
 */
function policy(amount, model) {
  const documents = {
    "hotel.txt": `The hotel limit is ${amount / 3} per night.`,
    "office.txt": `The home office budget is ${amount} per year.`,
  };
  const prompt = model.chats ? "What is the home office budget?" : "Each year, the home office budget is";
  return { prompt, raw: !model.chats, documents, settings: { temperature: 0, max_tokens: 24 } };
}

/**
 * @param {Served} model
 * @param {Page["signal"]} signal
 */
export function examples(model, signal) {
  const progress = h("div");
  const tile = (/** @type {string[]} */ [title, prompt, remark], /** @type {() => unknown} */ start) =>
    button([h("strong", "", title), h("q", "", prompt), h("span", "muted", remark)], start, { class: "example" });
  const watched = WATCHED.map(({ title, remark, asking }) =>
    tile([title, asking.prompt, remark], () => {
      wanted = true;
      history.pushState(null, "", link("playground") + query({ ...asking, seed: 1 }));
      dispatchEvent(new HashChangeEvent("hashchange")); // even if the link is the one that is showing
    }),
  );
  const compare = () =>
    attempt(progress, "Writing two answers", signal, async (stop, hear) => {
      const before = await follow("runs", stop, policy(600, model), hear);
      const after = await follow("runs", stop, policy(750, model), hear);
      location.hash = link("why", before.id, after.id);
    });
  const changed = ["Find what changed an answer", policy(0, model).prompt, "Two documents change. Which one mattered?"];
  return h("div", "stack", h("div", "examples", watched, tile(changed, compare)), progress);
}
