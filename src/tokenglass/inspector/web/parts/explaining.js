/** What the two views of `why` share: asking the question, waiting for the experiments, and the verdict. */
/** @import {Child} from "../dom.js" */
/** @import {Page, Run} from "../types.js" */

import { exported, follow, link, pause, query, runNamed } from "../api.js";
import { download, h } from "../dom.js";
import { harmless } from "../format.js";
import { consent } from "./consent.js";
import { field, form } from "./controls.js";
import { icon } from "./icons.js";
import { attempt, button, heading, mayExport, runLink, upTo } from "./widgets.js";

/** Experiments cost time, so going back to an answer does not run them again. */
const answers = new Map();

/** The command line's advice names its flags, and the page has fields for them. @param {string} text */
function worded(text) {
  return harmless(text).replace(/with --(focus|budget)\.$/, "with the $1 field above.");
}

/** @param {{verdict: string, notes?: string[]}} report */
export function verdict(report) {
  const notes = report.notes?.map((note) => h("li", "", worded(note))) ?? [];
  const sentence = h("p", "verdict", harmless(report.verdict));
  return h("section", "card lead", h("h2", "", "Verdict"), sentence, notes.length > 0 && h("ul", "notes", notes));
}

/**
 * @template Report
 * @param {Page} page
 * @param {string} title
 * @param {(report: Report, runs: Run[]) => Child} draw
 */
export async function explaining({ args, query: given, signal }, title, draw) {
  const runs = await Promise.all(args.map((name) => runNamed(name, signal)));
  const ids = runs.map((run) => run.id);
  const [focus, narrow, budget] = ["focus", "narrow", "budget"].map((name) => given.get(name) || undefined);
  const atFork = given.has("first_fork");
  const question = { runs: ids, focus, narrow, first_fork: atFork, budget: budget && Number(budget) };
  const [body, saving, key] = [h("div", "stack wide"), h("div"), JSON.stringify(question)];
  const about = ids.map((id, n) => h("span", "", ids.length > 1 ? `${"AB"[n]} ` : "Run ", runLink(id)));
  if (exported) {
    if (!exported.why || link("why", ...ids) !== link("why", ...exported.runs.map((run) => run.id))) {
      throw new Error("This file does not hold that explanation. Ask for it with tokenglass why.");
    }
    return [heading(title, { about }), draw(/** @type {Report} */ (exported.why), runs)];
  }
  /** @type {(load: boolean) => Promise<void>} */
  const explain = (load) =>
    attempt(body, "Running experiments", signal, async (stop, hear) => {
      const report = answers.get(key) ?? (await follow("why", stop, { ...question, load }, hear));
      if (report.unasked) {
        const unasked = runs.filter((run) => report.unasked.includes(run.id));
        return consent(unasked, "The experiments need", () => explain(true));
      }
      answers.set(key, report);
      save.disabled = false;
      return draw(report, runs);
    });
  const exportIt = async () =>
    (await mayExport()) &&
    attempt(saving, "Making the file", signal, async (stop, hear) => {
      const { page } = await follow("why", stop, { ...question, load: true, export: true }, hear);
      download(`why-${ids.join("-")}.html`, page);
    });
  const save = button([icon("save"), "Export"], exportIt, { disabled: true });
  const words = h("input", { value: focus, placeholder: "Some words of an answer" });
  const most = h("input", { type: "number", min: 1, max: 100_000, value: budget, placeholder: "64" });
  const askAgain = () => {
    location.hash = link("why", ...ids) + query({ focus: words.value, narrow, budget: most.value });
  };
  const swapped = link("why", ids[1], ids[0]) + query({ focus, budget, first_fork: atFork && "1" });
  const swap = ids.length > 1 && h("a", { class: "button", href: swapped, "data-key": "swap" }, "Swap A and B");
  const other = link("why", ...ids) + query({ budget, first_fork: !atFork && "1" });
  const toggle =
    ids.length > 1 &&
    h("a", { class: "button", href: other, "data-key": "fork" }, atFork ? "Moved words" : "First fork");
  const asking = form(
    "row asking",
    askAgain,
    field("Focus", words),
    field("Budget", most),
    h("button", "button", "Ask"),
  );
  await Promise.race([explain(false), pause(200)]);
  return [heading(title, { trail: [upTo("Runs"), "Why"], about, actions: [asking, toggle, swap, save] }), saving, body];
}
