/**
 * Elements are made here and nowhere else. A string child always becomes a text node, so no text is read as markup.
 *
 * @typedef {Node | string | number | false | null | undefined | Children} Child
 * @typedef {Child[]} Children
 * @typedef {string | Record<string, unknown>} Attributes A string gives the classes alone.
 */

/**
 * @template {ParentNode} Into
 * @param {Child} child
 * @param {Into} into
 */
function gather(child, into) {
  if (Array.isArray(child)) {
    for (const each of child) gather(each, into);
  } else if (child || child === 0) {
    into.append(child instanceof Node ? child : String(child));
  }
  return into;
}

/**
 * @template {Element} E
 * @param {E} element
 * @param {Children} children
 */
export function fill(element, ...children) {
  element.replaceChildren(gather(children, document.createDocumentFragment()));
  return element;
}

/**
 * @param {HTMLElement | SVGElement} element
 * @param {Attributes} attributes
 */
function dress(element, attributes) {
  for (const [name, value] of Object.entries(typeof attributes === "string" ? { class: attributes } : attributes)) {
    if (typeof value === "function") {
      element.addEventListener(name.slice(2), /** @type {EventListener} */ (value));
    } else if (name === "style") {
      // The content security policy refuses a style attribute, and allows this.
      for (const [property, given] of Object.entries(Object(value))) element.style.setProperty(property, `${given}`);
    } else if (value || value === 0) {
      element.setAttribute(name, value === true && !name.startsWith("aria-") ? "" : String(value));
    }
  }
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} attributes
 * @param {Children} children
 */
export function h(tag, attributes = "", ...children) {
  const element = document.createElement(tag);
  dress(element, attributes);
  return gather(children, element);
}

/**
 * @param {keyof SVGElementTagNameMap} tag
 * @param {Attributes} attributes
 * @param {Children} children
 */
export function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  dress(element, attributes);
  return gather(children, element);
}

/**
 * Fill a region anew. Focus stays with the control that has the same `data-key`.
 *
 * @param {Element} region
 * @param {Children} children
 * @returns {boolean} Whether there was such a control.
 */
export function refill(region, ...children) {
  const key = region.contains(document.activeElement) && document.activeElement?.getAttribute("data-key");
  fill(region, children);
  const again = key ? region.querySelector(`[data-key="${CSS.escape(key)}"]`) : null;
  if (again instanceof HTMLElement) again.focus({ preventScroll: true });
  return again !== null && again === document.activeElement;
}

/** A share from 0 to 1, as a CSS length. @param {number} share */
export function extent(share) {
  return `${100 * Math.min(1, Math.max(0, share || 0))}%`;
}

/**
 * @param {string} name
 * @param {string} text
 */
export function download(name, text) {
  const href = URL.createObjectURL(new Blob([text], { type: "application/octet-stream" }));
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
