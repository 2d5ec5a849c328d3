/** Form controls. @import {Child, Children} from "../dom.js" */
/** @import {Sampler} from "../types.js" */

import { extent, fill, h } from "../dom.js";

const SLIDERS = [
  { name: "temperature", label: "Temperature", most: 2, step: 0.05, off: 1 },
  { name: "top_k", label: "Top-k", most: 100, step: 1, off: 0 },
  { name: "top_p", label: "Top-p", most: 1, step: 0.01, off: 1 },
  { name: "min_p", label: "Min-p", most: 1, step: 0.01, off: 0 },
];

/**
 * @param {string} label
 * @param {HTMLElement} control
 */
export function field(label, control) {
  control.setAttribute("aria-label", label); // or a list's name would take in its options
  return h("label", "field", label, control);
}

/**
 * @param {string} label
 * @param {boolean} checked
 * @param {(checked: boolean) => unknown} change
 */
export function checkbox(label, checked, change) {
  const input = h("input", { type: "checkbox", checked, onchange: () => change(input.checked) });
  return h("label", "check", input, label);
}

/**
 * @param {[string, string][]} choices Each a value and its label.
 * @param {string} chosen
 */
export function options(choices, chosen) {
  return choices.map(([value, label]) => Object.assign(h("option", { selected: value === chosen }, label), { value }));
}

/**
 * @param {[string, string][]} choices
 * @param {string} chosen
 * @param {(value: string) => unknown} change
 */
export function select(choices, chosen, change) {
  const made = h("select", { onchange: () => change(made.value) }, options(choices, chosen));
  return made;
}

/**
 * @param {string} name
 * @param {string[]} choices
 * @param {string} chosen
 * @param {(value: string) => unknown} change
 */
export function segments(name, choices, chosen, change) {
  const radios = choices.map((value) => {
    const input = h("input", { type: "radio", name, checked: value === chosen, onchange: () => change(value) });
    return h("label", "", input, h("span", "", value));
  });
  return h("div", { class: "segments", role: "radiogroup", "aria-label": name }, radios);
}

/**
 * @param {string} classes
 * @param {() => unknown} submit
 * @param {Children} children
 */
export function form(classes, submit, ...children) {
  const onsubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    submit();
  };
  return h("form", { class: classes, onsubmit }, children);
}

/**
 * @param {Sampler} values
 * @param {(name: string, value: number) => unknown} change
 */
export function sliders(values, change) {
  const made = SLIDERS.map(({ name, label, most, step, off }) => {
    const shown = h("span", "value");
    const write = (/** @type {number} */ value) => {
      const words =
        value === off && name !== "temperature" ? "off" : name === "temperature" && value === 0 ? "greedy" : "";
      input.style.setProperty("--at", extent(value / max));
      fill(shown, String(value), words && h("span", "muted", ` ${words}`));
    };
    const oninput = () => {
      write(input.valueAsNumber);
      change(name, input.valueAsNumber);
    };
    const [value, max] = [values[name], Math.max(most, values[name])];
    const input = h("input", { type: "range", min: 0, max, step, value, oninput, "aria-label": label });
    write(value);
    return h("label", "slider", h("span", "", label), shown, input);
  });
  return h("div", "sliders", made);
}

/** The sliders' values that a link holds. @param {URLSearchParams} query @returns {Sampler} */
export function slidersIn(query) {
  const given = SLIDERS.map(({ name }) => [name, Number(query.get(name) || Number.NaN)]);
  return Object.fromEntries(given.filter(([, value]) => Number.isFinite(value)));
}
