// Labelled inputs.

import { h } from "../lib/dom.js";

/** @import { Attributes } from "../lib/dom.js" */

/** @param {string} label @param {HTMLElement} control @param {string} [hint] */
export function field(label, control, hint) {
  control.id = `field-${control.getAttribute("name")}`;
  if (hint) control.setAttribute("aria-describedby", `${control.id}-hint`);
  return h(
    "div",
    { class: "field", "data-key": control.id },
    h("label", { for: control.id }, label),
    control,
    hint && h("small", { id: `${control.id}-hint` }, hint),
  );
}

/** @param {string} name @param {Attributes} attributes */
export const input = (name, attributes = {}) =>
  h("input", { name, autocomplete: "off", autocapitalize: "off", spellcheck: "false", ...attributes });

/**
 * @param {string} name @param {[value: string, label: string][]} choices
 * @param {string | undefined} chosen @param {Attributes} attributes
 */
export const select = (name, choices, chosen, attributes = {}) =>
  h(
    "select",
    { name, ...attributes },
    choices.map(([value, label]) => h("option", { value, "data-key": value, selected: value === chosen }, label)),
  );

/** @param {SubmitEvent} event */
export const formValues = (event) =>
  /** @type {Record<string, string>} */ (
    Object.fromEntries(new FormData(/** @type {HTMLFormElement} */ (event.target)))
  );
