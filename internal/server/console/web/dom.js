// Builds the page. A string only ever becomes a text node, and the characters
// that would hide or reorder text are shown by their numbers.

/** @typedef {Node | string | number | false | null | undefined} Item */
/** @typedef {Item | ChildList} Child */
/** @typedef {{length: number, [Symbol.iterator](): Iterator<Child>, map: unknown}} ChildList */
/** @typedef {Record<string, string | number | boolean | undefined | ((event: any) => unknown)>} Attributes */

/** Matches a run of one control, format or invisible character, or of a space that is not the usual one. */
const unseen = /((?![\t\n ])[\p{Cc}\p{Cf}\p{Z}\p{Default_Ignorable_Code_Point}\u2800])\1*/gu;

/** @param {string} character */
const nameOf = (character) => `U+${(character.codePointAt(0) ?? 0).toString(16).toUpperCase().padStart(4, "0")}`;

/** Names the distinct hidden characters in a text. @param {string} text */
export const hiddenIn = (text) => [...new Set(Array.from(text.matchAll(unseen), (match) => nameOf(match[1])))];

/** @param {ParentNode} parent @param {string} text */
function appendText(parent, text) {
  let done = 0;
  for (const match of text.matchAll(unseen)) {
    const times = match[0].length / match[1].length;
    const marker = h("span", { class: "unseen", title: "A character that would not show" }, nameOf(match[1]), times > 1 && `×${times}`);
    parent.append(text.slice(done, match.index), marker);
    done = match.index + match[0].length;
  }
  parent.append(text.slice(done));
}

/** @param {ParentNode} parent @param {Child} child */
export function append(parent, child) {
  if (child instanceof Node) parent.append(child);
  else if (typeof child === "string" || typeof child === "number") appendText(parent, String(child));
  else if (child) for (const item of child) append(parent, item);
}

/**
 * Makes an element. An attribute whose value is a function is a listener for that event.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} [attributes]
 * @param {Child[]} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value !== false && value !== undefined) element.setAttribute(name, value === true ? "" : String(value));
  }
  append(element, children);
  return element;
}

/**
 * Replaces an element's content. The focus stays on the link, or the element with the id, that had it.
 * @param {HTMLElement} parent @param {Child[]} children
 */
export function fill(parent, ...children) {
  const focused = parent.contains(document.activeElement) ? document.activeElement : null;
  const attribute = ["id", "href"].find((name) => focused?.hasAttribute(name));
  parent.replaceChildren();
  append(parent, children);
  if (attribute) {
    const again = parent.querySelector(`[${attribute}="${CSS.escape(focused?.getAttribute(attribute) ?? "")}"]`);
    if (again instanceof HTMLElement) again.focus({ preventScroll: true });
  }
}

/**
 * Sets a custom property, which the content policy allows where it forbids a style attribute.
 * @param {HTMLElement} element @param {string} name @param {string | number} value
 */
export function styled(element, name, value) {
  element.style.setProperty(name, String(value));
  return element;
}

/**
 * Returns the address of a page of the console.
 * @param {string[]} path @param {Record<string, string>} [query]
 */
export function href(path, query = {}) {
  const search = String(new URLSearchParams(Object.entries(query).filter(([, value]) => value)));
  return `#/${path.map(encodeURIComponent).join("/")}${search && `?${search}`}`;
}
