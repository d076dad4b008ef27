// Builds the page's parts. A string always becomes text, never markup.

/** @typedef {Node | string} Child */

/** @param {string} id */
export function byId(id) {
  const found = document.getElementById(id);
  if (!found) {
    throw new Error(`the page has no #${id}`);
  }
  return found;
}

/** @param {string} id */
export function input(id) {
  return /** @type {HTMLInputElement} */ (byId(id));
}

/**
 * @param {string} kind a tag, and then any classes, each after a dot
 * @param {Child[]} children
 */
export function make(kind, ...children) {
  const [tag = "div", ...classes] = kind.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  element.append(...children);
  return element;
}

/**
 * Replaces what an element holds, unless that would look the same, so that a selection lasts.
 * @param {string} id
 * @param {Child[]} children
 */
export function show(id, ...children) {
  const place = byId(id);
  const next = /** @type {HTMLElement} */ (place.cloneNode(false));
  next.append(...children);
  if (!next.isEqualNode(place)) {
    place.replaceChildren(...next.childNodes);
  }
}

/**
 * @template {HTMLElement | SVGElement} E
 * @param {string} tone one of the theme's colours
 * @param {E} element
 */
export function toned(tone, element) {
  element.style.setProperty("--tone", `var(--${tone})`);
  return element;
}

const MOODS = { good: "local", warn: "origin", bad: "refused", plain: "muted" };

/**
 * @param {keyof typeof MOODS} mood
 * @param {string} text
 */
export function badge(mood, text) {
  return toned(MOODS[mood], make("span.badge", text));
}

/**
 * @param {string} tone
 * @param {number} share from 0 to 1
 */
export function meter(tone, share) {
  const filled = make("div");
  filled.style.width = share > 0 ? `max(3px, ${Math.min(100, 100 * share)}%)` : "0";
  return toned(tone, make("div.meter", filled));
}

/**
 * @param {Child} heading
 * @param {Child[]} cells
 */
export function row(heading, ...cells) {
  return make("tr", make("th", heading), ...cells.map((cell) => make("td", cell)));
}

/**
 * @param {string} href
 * @param {string} text
 * @param {boolean} isCurrent
 */
export function anchor(href, text, isCurrent = false) {
  const element = make("a", text);
  element.setAttribute("href", href);
  element.ariaCurrent = isCurrent ? "page" : null;
  return element;
}

/**
 * @param {string} title
 * @param {Node} state
 */
export function heading(title, state) {
  return make("header", make("h2", title), state);
}

/**
 * @param {string} label
 * @param {string} tone
 * @param {string} figure
 * @param {string} note
 */
export function tile(label, tone, figure, note) {
  const parts = [make("span.muted", label), make("b", figure), make("span.muted", note)];
  return toned(tone, make("div.card.tile", ...parts));
}
