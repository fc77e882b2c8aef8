// Tables, and paging through them.

import { h } from "../lib/dom.js";
import { current, hrefWith } from "../lib/route.js";
import { linkButton } from "./widgets.js";

/** @import { Child } from "../lib/dom.js" */

/**
 * @template Row
 * @typedef {{ title: Child, cell: (row: Row) => Child, look?: string }} Column
 */

/**
 * @template Row
 * @param {Column<Row>[]} columns @param {Row[]} rows @param {(row: Row) => string | number} key
 */
export function table(columns, rows, key) {
  const titles = columns.map(({ title, look }) => h("th", { class: look, scope: "col" }, title));
  const lines = rows.map((row) =>
    h(
      "tr",
      { "data-key": key(row) },
      columns.map(({ cell, look }) => h("td", { class: look }, cell(row))),
    ),
  );
  return h(
    "div",
    { class: "scroller", "data-key": "table" },
    h("table", {}, h("thead", {}, h("tr", {}, titles)), h("tbody", {}, lines)),
  );
}

/** @template Row @param {(row: Row) => Child} cell @returns {Column<Row>} */
export const actionsColumn = (cell) => ({ title: h("span", { class: "unseen" }, "Actions"), look: "actions", cell });

/** @param {Page<unknown>} page @param {string} name The name of this list's cursor in the address bar. */
export function pager({ next }, name = "cursor") {
  const links = [
    current().query[name] && linkButton("First page", hrefWith({ [name]: null })),
    next && linkButton("Next page", hrefWith({ [name]: next })),
  ];
  return links.some(Boolean) && h("footer", { class: "row pager" }, links);
}
