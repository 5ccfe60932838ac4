// Helpers for the page. Users' text goes in as text, never as markup.

export const $ = (id) => document.getElementById(id);

export function element(tag, text = "", className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

/** Grey a control out. A control that is `disabled` would drop the keyboard's focus. */
export function setUsable(id, isUsable) {
  $(id).setAttribute("aria-disabled", !isUsable);
}

/** Fill a menu with [text, value] pairs, and hide it if it has fewer than `least`. */
export function fillMenu(id, pairs, chosen, least = 0) {
  $(id).replaceChildren(...pairs.map(([text, value]) => new Option(text, value, false, value === chosen)));
  $(id).parentElement.hidden = pairs.length < least;
}

/** Show each text once, as a line of its own. */
export function setLines(id, texts) {
  $(id).textContent = [...new Set(texts)].filter(Boolean).join("\n");
}

export function addLine(id, text) {
  setLines(id, [...$(id).textContent.split("\n"), ...text.split("\n")]);
}
