/** The trace that a run belongs to, request by request. @import {Run} from "../types.js" */

import { ask, exported } from "../api.js";
import { fill, h } from "../dom.js";
import { counted, fixed, harmless, number } from "../format.js";
import { badge, card, failure, runLink } from "./widgets.js";

/**
 * @typedef {{kind: string, text: string, name: string | null}} TraceEvent
 * @typedef {{run: string, seconds: number, events: TraceEvent[]}} TraceRequest
 */

const LONG = 400; // characters of an event; its run has the rest
/** @type {Record<string, string>} */
const TONES = { call: "accent", result: "good", stop: "bad" };

/** @param {TraceEvent} event */
function eventRow({ kind, text, name }) {
  const shown = harmless(text.length > LONG ? `${text.slice(0, LONG)}…` : text);
  return h(
    "li",
    "",
    badge(kind, TONES[kind]),
    h("span", { dir: "auto" }, name && h("b", "", `${harmless(name)} `), shown),
  );
}

/**
 * It stays empty for a run that stands alone.
 *
 * @param {Run} run
 * @param {AbortSignal} signal
 */
export function timelineCard(run, signal) {
  const place = h("div");
  const requestRow = (/** @type {TraceRequest} */ { run: id, seconds, events }) =>
    h(
      "li",
      { "aria-current": id === run.id && "step" },
      h(
        "div",
        "row",
        runLink(id),
        h("span", "muted", `${fixed(seconds, 1)}\u00a0s`),
        id === run.id && badge("this run"),
      ),
      h("ul", "", events.map(eventRow)),
    );
  if (!exported) {
    ask(`runs/${run.id}/trace`, signal).then(
      ({ length, skipped, requests }) => {
        const some =
          requests.length < length ? `${number(skipped + 1)} to ${number(skipped + requests.length)} of ` : "";
        const list = h("ol", "timeline", requests.map(requestRow));
        if (length > 1) fill(place, card("Trace", some + counted(length, "request"), list));
      },
      (error) => fill(place, failure(error)),
    );
  }
  return place;
}
