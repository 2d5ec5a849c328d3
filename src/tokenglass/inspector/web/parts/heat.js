/** Heat maps, and ablating a head from one. @import {Run} from "../types.js" */

import { follow, link, runNamed } from "../api.js";
import { h } from "../dom.js";
import { fixed, harmless, percent } from "../format.js";
import { answer } from "./passage.js";
import { attempt, notice, runLink } from "./widgets.js";

/**
 * @typedef {object} HeatMap
 * @property {string} title
 * @property {string} row_name
 * @property {string} column_name
 * @property {string[]} rows
 * @property {string[]} columns
 * @property {(number | null)[][]} values
 * @property {string} unit
 * @property {string[][] | null} labels
 * @property {string[]} notes
 */

/** @param {number} value @param {string} unit */
function written(value, unit) {
  if (unit === "logit") return fixed(value, 2).replace(/^-(?=0\.00$)/, "");
  return unit === "probability" && value >= 0.001 ? percent(value) : `${Math.round(100 * value)}%`;
}

/** The grid is one stop for the Tab key, and arrows move within it. @param {HTMLTableElement} grid */
function withArrows(grid) {
  grid.querySelector("button")?.setAttribute("tabindex", "0");
  grid.addEventListener("keydown", (event) => {
    const move = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowUp: [-1, 0], ArrowDown: [1, 0] }[event.key];
    const cell = event.target instanceof Element && event.target.closest("td");
    if (!move || !cell) return;
    event.preventDefault();
    const rows = [...grid.rows].filter((row) => row.querySelector("button"));
    const row = rows[rows.findIndex((one) => one.contains(cell)) + move[0]];
    const next = row?.cells[cell.cellIndex + move[1]]?.querySelector("button");
    if (!next) return;
    grid.querySelector('[tabindex="0"]')?.setAttribute("tabindex", "-1");
    next.tabIndex = 0;
    next.focus();
  });
  return grid;
}

/**
 * @param {HeatMap} map
 * @param {(layer: number, head: number) => unknown} [ablate] Makes each head's cell a button.
 */
export function heatMap({ title, row_name, column_name, rows, columns, values, unit, labels, notes }, ablate) {
  const most = unit === "probability" ? 1 : values.flat().reduce((high, v) => Math.max(high ?? 0, Math.abs(v ?? 0)), 0);
  const cell = (/** @type {number | null} */ value, /** @type {number} */ i, /** @type {number} */ j) => {
    if (value === null) return h("td");
    const [number, place] = [written(value, unit), `${rows[i]}.${columns[j]}`];
    const text = harmless(labels?.[i][j] ?? number);
    const name = `${number}: ablate head ${place}`;
    const onclick = () => ablate?.(Number(rows[i]), Number(columns[j]));
    const content =
      ablate && /^\d+$/.test(columns[j])
        ? h(
            "button",
            { type: "button", tabindex: -1, "aria-label": name, title: `Ablate head ${place}`, onclick },
            text,
          )
        : h("bdi", { title: `${text} ${labels ? number : ""}` }, text);
    return h("td", { class: value < 0 && "negative", style: { "--strength": Math.abs(value) / (most || 1) } }, content);
  };
  const named = (/** @type {string} */ name, /** @type {string} */ scope) =>
    h("th", { scope, title: harmless(name) }, h("bdi", "", harmless(name)));
  const head = h(
    "tr",
    "",
    [`${row_name} \\ ${column_name}`, ...columns].map((name) => named(name, "col")),
  );
  const body = values.map((row, i) =>
    h(
      "tr",
      "",
      named(rows[i], "row"),
      row.map((value, j) => cell(value, i, j)),
    ),
  );
  const label = harmless(title);
  const grid = h("table", { class: "heat", "aria-label": label }, h("thead", "", head), h("tbody", "", body));
  const scroller = h("div", { class: "scroller", tabindex: 0, role: "group", "aria-label": label }, withArrows(grid));
  // Where the columns are positions, the last is the one that was asked about.
  if (unit === "probability") requestAnimationFrame(() => scroller.scrollTo({ left: scroller.scrollWidth }));
  return [h("h3", "", label), scroller, notes.map((note) => h("p", "muted", harmless(note)))];
}

/**
 * A place for a run's answer without one head, and the function that fills it.
 *
 * @param {Run} run
 * @param {AbortSignal} signal
 */
export function ablation(run, signal) {
  const place = h("div", { class: "stack ablation", "aria-live": "polite" });
  let current = new AbortController();
  const ablate = (/** @type {number} */ layer, /** @type {number} */ head) => {
    current.abort();
    current = new AbortController();
    const own = h("div", "stack");
    place.replaceChildren(own);
    const lasting = AbortSignal.any([signal, current.signal]);
    return attempt(own, `Writing without head ${layer}.${head}`, lasting, async (stop, hear) => {
      const interventions = [{ kind: "ablate", layer, head }];
      const again = await runNamed((await follow(`runs/${run.id}/rerun`, stop, { interventions }, hear)).id, stop);
      const outcome = again.text === run.text ? "the answer is the same" : "the answer changes";
      return [
        h(
          "div",
          "card-head",
          h("h3", "", `Without head ${layer}.${head}, ${outcome}`),
          h("span", "row", runLink(again.id), h("a", { href: link("why", run.id, again.id) }, "Compare")),
        ),
        answer(again, { stop: 300 }),
        run.steps.some((step) => step.forced) && notice("The tokens that were forced in the first run are drawn here."),
      ];
    });
  };
  return { place, ablate };
}
