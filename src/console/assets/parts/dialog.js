// Questions and forms that open over the page.

import { h, render } from "../lib/dom.js";
import { reason } from "../lib/format.js";
import { refresh } from "../lib/refresh.js";
import { formValues } from "./fields.js";

/** @import { Child } from "../lib/dom.js" */

/** @param {string} title @param {boolean | undefined} wide @param {(close: () => void) => Child} content */
export function openDialog(title, wide, content) {
  const dialog = h("dialog", { class: wide && "wide", "aria-label": title });
  const close = () => dialog.close();
  render(dialog, h("div", { class: "stack" }, h("h2", {}, title), content(close)));
  dialog.addEventListener("close", () => dialog.remove());
  document.body.append(dialog);
  dialog.showModal();
}

/**
 * Asks, then acts. If the action fails, the dialog stays open with the reason and what was typed.
 * @param {{ title: string, body: Child, verb: string, danger?: boolean, wide?: boolean }} question
 * @param {(values: Record<string, string>) => Promise<unknown>} action
 */
export function ask({ title, body, verb, danger, wide }, action) {
  openDialog(title, wide, (close) => {
    const failure = h("p", { class: "failure", role: "alert" });
    const confirm = h("button", { class: danger ? "primary danger" : "primary" }, verb);
    /** @param {SubmitEvent} event */
    async function onsubmit(event) {
      event.preventDefault();
      confirm.disabled = true;
      try {
        await action(formValues(event));
        close();
        refresh();
      } catch (error) {
        render(failure, reason(error));
        confirm.disabled = false;
      }
    }
    // Back comes first, so that a stray Enter on a bare question does no harm.
    const footer = h("footer", { class: "row" }, h("button", { type: "button", onclick: close }, "Back"), confirm);
    return h("form", { class: "stack", onsubmit }, typeof body === "string" ? h("p", {}, body) : body, failure, footer);
  });
}
