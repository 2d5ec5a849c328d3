/** Numbers and tokens, written as the command line writes them. @import {Piece} from "./types.js" */

// Control characters other than tab and newline, the marks that reorder text on screen, and lone surrogates.
const CONTROL = /(?![\t\n])[\p{Cc}\p{Cs}\u202a-\u202e\u2066-\u2069]/gu;
const UNSEEN = /(?! )[\p{Cf}\p{Zs}\p{Zl}\p{Zp}]/gu;
const BANDS = [0.9, 0.5, 0.1, 0.01, 0];

/**
 * Python sends an exact half to the even digit, and `toFixed` sends it up.
 *
 * @param {number} value
 * @param {number} digits
 */
export function fixed(value, digits) {
  const exact = value.toFixed(100);
  const end = exact.indexOf(".") + 1 + digits;
  const kept = exact.slice(0, end).replace(/\.$/, "");
  return /^50*$/.test(exact.slice(end)) && /[02468]$/.test(kept) ? kept : value.toFixed(digits);
}

/** Rounding never turns a possibility into a certainty. @param {number} probability */
export function percent(probability) {
  if (probability === 0 || probability === 1) return `${100 * probability}%`;
  if (probability >= 0.9995) return ">99.9%";
  if (probability >= 1e-5) return `${fixed(100 * probability, probability >= 0.001 ? 1 : 3)}%`;
  return `${(100 * probability).toExponential(0)}%`;
}

/** @param {number | null} logprob */
export function probabilityOf(logprob) {
  return logprob === null ? 0 : Math.exp(Math.min(logprob, 0));
}

/** The class that colours and underlines a token. @param {number} probability */
export function band(probability) {
  return `band-${BANDS.findIndex((floor) => probability >= floor)}`;
}

/** @param {number} value */
export function number(value) {
  return value.toLocaleString("en-US");
}

/**
 * @param {number} count
 * @param {string} noun
 */
export function counted(count, noun) {
  return `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
}

/** @param {number} value */
export function signed(value) {
  const digits = fixed(Math.abs(value), 2);
  return `${value < 0 && Number(digits) ? "-" : "+"}${digits}`;
}

/** @param {string} started */
export function when(started) {
  const date = new Date(started);
  if (Number.isNaN(date.getTime())) return harmless(started);
  const today = date.toDateString() === new Date().toDateString();
  return date.toLocaleString("en-GB", today ? { timeStyle: "medium" } : { dateStyle: "medium", timeStyle: "short" });
}

/** A model's name without its owner or folder. @param {string} name */
export function short(name) {
  return harmless(name.split(/[/\\]/).findLast(Boolean) ?? name);
}

/** @param {string} character */
function escaped(character) {
  const point = character.codePointAt(0) ?? 0;
  const [mark, width] = point < 0x100 ? ["x", 2] : point < 0x10000 ? ["u", 4] : ["U", 8];
  return character === "\r" ? "\\r" : `\\${mark}${point.toString(16).padStart(width, "0")}`;
}

/** Characters that would hide or reorder text are spelled out. @param {string} text */
export function harmless(text) {
  return text.replace(CONTROL, escaped);
}

/** @param {Piece} token */
export function bytesOf(token) {
  return typeof token === "string" ? new TextEncoder().encode(token) : Uint8Array.from(token);
}

/** Whole characters as they are, and stray bytes as escapes. @param {number[]} bytes */
function decoded(bytes) {
  const utf8 = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true });
  let text = "";
  for (let at = 0; at < bytes.length; ) {
    const lead = bytes[at];
    const size = lead < 0xc0 ? 1 : lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
    try {
      text += utf8.decode(Uint8Array.from(bytes.slice(at, at + size)));
      at += size;
    } catch {
      text += `\\x${lead.toString(16)}`;
      at += 1;
    }
  }
  return text;
}

/** A token on one line, with its white space and any partial character spelled out. @param {Piece} token */
export function visible(token) {
  const text = typeof token === "string" ? token : decoded(token);
  const seat = /^[\p{Mn}\p{Me}]/u.test(text) ? "◌" : "";
  const spelled = harmless(text.replace(UNSEEN, escaped));
  return seat + spelled.replaceAll(" ", "·").replaceAll("\n", "↵").replaceAll("\t", "→");
}

/**
 * Running text in which nothing is hidden. A single space between words stays, and all other white space is marked.
 *
 * @param {string} text
 * @param {boolean} [whole] False for a piece from the middle, where a space at either end lies between words.
 */
export function spelledOut(text, whole = true) {
  const edge = whole ? "" : "x";
  const spelled = edge + harmless(text.replace(UNSEEN, escaped)) + edge;
  const marked = spelled.replace(/^ +| +$| {2,}/gm, (spaces) => "·".repeat(spaces.length));
  return (whole ? marked : marked.slice(1, -1)).replaceAll("\t", "→").replaceAll("\n", "↵\n");
}

/** Each token's share of the running text. A character goes to the token that completes it. @param {Piece[]} tokens */
export function running(tokens) {
  const utf8 = new TextDecoder("utf-8", { ignoreBOM: true });
  let whole = true;
  return tokens.map((token, n) => {
    if (whole && typeof token === "string") return harmless(token);
    whole = typeof token === "string";
    return harmless(utf8.decode(bytesOf(token), { stream: n + 1 < tokens.length }));
  });
}
