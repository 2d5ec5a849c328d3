/** The tree of branches that a run belongs to. @import {Piece, Run} from "../types.js" */

import { ask, exported, link } from "../api.js";
import { fill, h } from "../dom.js";
import { harmless } from "../format.js";
import { chip } from "./passage.js";
import { badge, card, failure, runLink } from "./widgets.js";

/** @typedef {{id: string, depth: number, step: number | null, token: Piece | null, text: string}} Member */

/**
 * @param {Member[]} members Each parent comes ahead of its children.
 * @param {Run} run
 */
function tree(members, run) {
  const lists = [h("ul", "tree")];
  for (const { id, depth, step, token, text } of members) {
    const fork = token === null ? depth > 0 && badge("rerun") : [h("span", "muted", `step ${step}`), chip(token)];
    const compare = id !== run.id && h("a", { href: link("why", run.id, id) }, "compare");
    const line = h(
      "div",
      "",
      runLink(id),
      fork,
      h("span", "clipped", harmless(text)),
      compare || badge("this run", "accent"),
    );
    const item = h("li", "", line);
    if (!lists[depth].parentNode && depth) lists[depth - 1].lastElementChild?.append(lists[depth]);
    lists[depth].append(item);
    lists[depth + 1] = h("ul");
  }
  return lists[0];
}

/**
 * It stays empty for a run with no relatives.
 *
 * @param {Run} run
 * @param {AbortSignal} signal
 */
export function familyCard(run, signal) {
  const place = h("div");
  if (!exported) {
    ask(`runs/${run.id}/family`, signal).then(
      ({ members, more }) => {
        const some = more && `the first ${members.length}`;
        if (members.length > 1) fill(place, card("Branches", some, tree(members, run)));
      },
      (error) => fill(place, failure(error)),
    );
  }
  return place;
}
