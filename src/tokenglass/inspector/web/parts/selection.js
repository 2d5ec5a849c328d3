/** The runs that are ticked in the list, and what can be done with them. @import {Entry} from "../types.js" */

import { ask, link } from "../api.js";
import { h, refill } from "../dom.js";
import { counted, harmless, number } from "../format.js";
import { badge, button, confirmed, message } from "./widgets.js";

const NAMED = 8;

/** @type {Map<string, Entry>} It outlives any search, and a visit to another view. */
export const selected = new Map();

/** @param {Entry[]} chosen @param {AbortSignal} signal */
async function mayDelete(chosen, signal) {
  /** @type {{conversations: string[]}} */
  const { conversations } = await ask("runs/copies", signal, { ids: chosen.map(({ id }) => id) });
  const pinnedFirst = chosen.toSorted((a, b) => Number(b.pinned) - Number(a.pinned));
  const names = pinnedFirst
    .slice(0, NAMED)
    .map(({ id, question, pinned }) =>
      h(
        "li",
        "",
        h("span", "id muted", id),
        pinned && badge("pinned", "warn"),
        h("span", "clipped", harmless(question)),
      ),
    );
  const pinned = chosen.filter((entry) => entry.pinned).length;
  return confirmed(`Delete ${counted(chosen.length, "run")}?`, "Delete", "danger", [
    h("ul", "named", names),
    chosen.length > NAMED &&
      h("p", "", `And ${number(chosen.length - NAMED)} more. Of all, ${number(pinned)} are pinned.`),
    message("Their records are erased, with the experiments made on them. This cannot be undone."),
    conversations.map((name) =>
      message(`The conversation ${name} keeps its own copy of the text, until \`tokenglass chat --delete ${name}\`.`),
    ),
    message("Later runs that quote this text keep it too. `tokenglass notes erase TEXT` finds them."),
  ]);
}

/**
 * @param {HTMLElement} bar
 * @param {(work: () => Promise<unknown>) => Promise<unknown>} change Does the work, and brings the list up to date.
 * @param {AbortSignal} signal
 */
export function drawSelection(bar, change, signal) {
  const chosen = [...selected.values()].sort((a, b) => Date.parse(a.started) - Date.parse(b.started)); // A is the older
  const [ids, pinned] = [chosen.map(({ id }) => id), !chosen.every((entry) => entry.pinned)];
  const pin = async () => {
    await ask("runs/pin", signal, { ids, pinned });
    for (const entry of chosen) entry.pinned = pinned;
  };
  const remove = async () => {
    if (!(await mayDelete(chosen, signal))) return;
    for (const id of (await ask("runs/delete", signal, { ids })).ids) selected.delete(id);
  };
  const compare =
    ids.length === 2
      ? h("a", { class: "button primary", href: link("why", ...ids) }, "Compare")
      : h("span", "muted", "Select two to compare");
  refill(
    bar,
    ids.length > 0 && [
      h("b", { role: "status" }, `${number(ids.length)} selected`),
      compare,
      button(pinned ? "Pin" : "Unpin", () => change(pin), { "data-key": "pin" }),
      button("Delete", () => change(remove), { "data-key": "delete" }),
      button("Clear", () => change(async () => selected.clear()), { class: "button quiet", "data-key": "clear" }),
    ],
  );
}
