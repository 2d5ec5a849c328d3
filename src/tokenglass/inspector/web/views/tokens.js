/** How two tokenizers cut the same text. @import {Page, Piece} from "../types.js" */

import { ask, coalesced } from "../api.js";
import { fill, h } from "../dom.js";
import { harmless, number, visible } from "../format.js";
import { checkbox, field, select } from "../parts/controls.js";
import { chip } from "../parts/passage.js";
import { failure, fold, heading, notice, stats, table, waiting } from "../parts/widgets.js";

/**
 * @typedef {{id: number, token: Piece, bytes: string, offsets: [number, number], kind: string}} Token
 * @typedef {{tokens: Token[], counts: Record<string, number>, round_trip: boolean, notices: string[]}} Cut
 */

const SAMPLE = "Tokenizers cut strawberry, naïve café, 1234567 and Привет 🦜 in their own ways.";
const MOST_DRAWN = 2000;

/** @param {Cut} cut */
function drawn({ tokens, counts, round_trip: survives, notices }) {
  const shown = tokens.slice(0, MOST_DRAWN);
  const note = (/** @type {Token} */ { kind, token }) =>
    kind !== "text" ? kind : typeof token === "string" ? "" : "part of a character";
  const pieces = shown.map((one) =>
    h(
      "li",
      { class: note(one) && "special", title: note(one) },
      h("bdi", "", visible(one.token)),
      h("b", "", one.id),
      h("span", "", one.bytes),
    ),
  );
  const rows = () =>
    shown.map((one, n) => [
      n,
      chip(one.token),
      one.id,
      h("code", "", one.bytes),
      one.kind === "added" ? "" : one.offsets.join("-"),
      note(one),
    ]);
  return [
    notices.map((text) => notice(harmless(text))),
    stats([
      ["Tokens", number(counts.tokens)],
      ["Symbols", number(counts.symbols)],
      ["Bytes", number(counts.bytes)],
    ]),
    h("ol", { class: "pieces", "aria-label": "Each piece, with its id and bytes" }, pieces),
    shown.some(note) && h("p", "muted", "A dashed edge marks a control token, or a part of a character."),
    tokens.length > MOST_DRAWN && notice(`The first ${number(MOST_DRAWN)} are drawn. The tokens command gives all.`),
    !survives && notice("The text does not survive a round trip: decoding these tokens gives another."),
    fold("As a table", () => table("Tokens", [">#", "token", ">id", "bytes", "offsets", "kind"], rows())),
  ];
}

/** @param {Page} page */
export async function tokensView({ query, signal, remember }) {
  /** @type {{here: string[], hub: string[], most_characters: number}} */
  const { here, hub, most_characters: most } = await ask("tokenizers", signal);
  const state = {
    text: query.get("text") ?? SAMPLE,
    chat: query.has("chat"),
    a: query.get("a") ?? here[0] ?? "",
    b: query.get("b") ?? here[1] ?? "",
  };
  const choices = /** @type {[string, string][]} */ ([
    ["", "None"],
    ...here.map((name) => [name, name]),
    ...hub.map((name) => [name, `${name} (download)`]),
  ]);

  const panes = /** @type {const} */ (["a", "b"]).map((side) => {
    const body = h("div", "stack");
    const update = coalesced(async () => {
      const { text, chat, [side]: model } = state;
      try {
        if (text.length > most)
          throw new Error(`The page cuts up to ${number(most)} characters. Use tokenglass tokens.`);
        const none = h("p", "muted", "Choose a tokenizer to see how it cuts the text.");
        fill(body, model ? drawn(await ask("tokens", signal, { model, text, chat })) : none);
      } catch (error) {
        fill(body, failure(error));
      }
    });
    const choose = (/** @type {string} */ name) => {
      fill(body, waiting("Reading the tokenizer").element);
      change({ [side]: name });
    };
    fill(body, waiting("Reading the tokenizer").element);
    update();
    return {
      update,
      element: h(
        "section",
        "card",
        field(`Tokenizer ${side.toUpperCase()}`, select(choices, state[side], choose)),
        body,
      ),
    };
  });

  function change(/** @type {Partial<typeof state>} */ changed) {
    Object.assign(state, changed);
    remember({ ...state, text: state.text.length <= most && state.text });
    for (const { update } of panes) update();
  }

  const input = h(
    "textarea",
    { rows: 3, dir: "auto", spellcheck: "false", oninput: () => change({ text: input.value }) },
    state.text,
  );
  return [
    heading("Tokens", { about: "A model reads pieces, not letters. Each is shown with its id and its bytes." }),
    h(
      "section",
      "card",
      field("Text", input),
      checkbox("Send it through the chat template", state.chat, (chat) => change({ chat })),
    ),
    h(
      "div",
      "columns",
      panes.map(({ element }) => element),
    ),
  ];
}
