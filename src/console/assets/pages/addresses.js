import { getPage } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { plural } from "../lib/format.js";
import { refresh } from "../lib/refresh.js";
import { hrefWith } from "../lib/route.js";
import { addressTable, createButton } from "../parts/address-table.js";
import { input } from "../parts/fields.js";
import { pager } from "../parts/table.js";
import { card, empty, heading } from "../parts/widgets.js";

/** Filters as the user types, with no step in the history for each letter. @param {{ target: HTMLInputElement }} event */
function filter({ target }) {
  history.replaceState(null, "", hrefWith({ contains: target.value, cursor: null }));
  refresh();
}

/** @param {"queue" | "topic"} kind @param {string} title @returns {import("../main.js").Loader} */
const listPage =
  (kind, title) =>
  async ({ contains, cursor }, overview) => {
    const page = await getPage("api/addresses", { kind, contains, cursor, limit: 50 });
    const none = contains
      ? empty(`No ${kind} has that in its name`)
      : empty(`No ${kind}s yet`, "Create one here, or let a client's first use do it.");
    const search = input("contains", {
      type: "search",
      value: contains,
      placeholder: "Filter by name",
      "aria-label": "Filter by name",
      oninput: filter,
    });
    const content = [
      heading(
        "h1",
        title,
        plural(overview[`${kind}s`], kind),
        h("div", { role: "search" }, search),
        createButton(kind, `${kind}://`),
      ),
      card(page.items.length ? addressTable(kind, page.items) : none, pager(page)),
    ];
    return { title, content };
  };

export const queuesPage = listPage("queue", "Queues");
export const topicsPage = listPage("topic", "Topics");
