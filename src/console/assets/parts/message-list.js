// A list of messages to search, and to act on: one, those that are ticked, or all that match.

import { Refusal, getPage, given, refusal } from "../lib/api.js";
import { h, render } from "../lib/dom.js";
import { count, plural } from "../lib/format.js";
import { refresh } from "../lib/refresh.js";
import { go, hrefWith } from "../lib/route.js";
import { formValues, input, select } from "./fields.js";
import { messageButton } from "./message.js";
import { actionsColumn, pager, table } from "./table.js";
import { button, empty, heading, linkButton } from "./widgets.js";

/** @import { Child } from "../lib/dom.js" */
/** @import { Query } from "../lib/route.js" */
/** @import { Column } from "./table.js" */

/**
 * The messages that an action is for.
 * @typedef {object} Target
 * @property {string} words Such as "message 7" or "all 12 messages".
 * @property {Record<string, unknown>} filter Narrows the list's scope.
 * @property {() => void} done
 * @property {MessageInfo} [message] If it is a single one.
 */
/** @typedef {{ verb: string, danger?: boolean, open: (target: Target) => void }} Action */

const SEARCH_LABELS = { schedule_id: "Schedule id", key: "Key", id: "Broker id", selector: "Selector" };
const PREVIEW_BYTES = 240;

/** The ids that are ticked, and the list that they were ticked in. */
let ticked = { list: "", ids: /** @type {Set<number>} */ (new Set()) };

/** @param {(keyof typeof SEARCH_LABELS)[]} ways @param {string} way @param {string} text */
function searchForm(ways, way, text) {
  /** @param {SubmitEvent} event */
  function onsubmit(event) {
    event.preventDefault();
    go(hrefWith({ ...formValues(event), cursor: null }));
  }
  return h(
    "form",
    { class: "row search", role: "search", "data-key": `${way} ${text}`, onsubmit },
    select(
      "by",
      ways.map((name) => [name, SEARCH_LABELS[name]]),
      way,
      { "aria-label": "Search by" },
    ),
    input("find", {
      type: "search",
      value: text,
      "aria-label": "Search for",
      placeholder: "Exact value, or a selector such as amount > 100",
    }),
    h("button", {}, "Search"),
  );
}

/**
 * @param {object} list
 * @param {string} list.title
 * @param {Child} [list.note]
 * @param {string} list.path
 * @param {Query} list.scope Which messages the list holds before any search.
 * @param {number} [list.total] How many those are.
 * @param {Partial<Record<string, string>>} list.query The address bar's search and cursor.
 * @param {(keyof typeof SEARCH_LABELS)[]} list.ways What it can be searched by.
 * @param {Column<MessageInfo>[]} list.columns
 * @param {Action[]} list.actions
 * @param {Child} list.whenEmpty
 * @param {Child} [list.controls]
 */
export async function messageList({
  title,
  note,
  path,
  scope,
  total,
  query,
  ways,
  columns,
  actions,
  whenEmpty,
  controls,
}) {
  const way = ways.find((name) => name === query.by) ?? ways[0];
  const text = query.find ?? "";
  const search = { ...scope, [way]: text, cursor: query.cursor };
  const list = JSON.stringify([path, search]);
  if (ticked.list !== list) ticked = { list, ids: new Set() };
  const { ids } = ticked;
  /** @type {Page<MessageInfo> | Refusal} */
  const page = await getPage(path, { ...search, max_body: PREVIEW_BYTES }).catch(refusal);

  /** @param {number[]} some @param {boolean} isTicked */
  function tick(some, isTicked) {
    for (const id of some) {
      if (isTicked) ids.add(id);
      else ids.delete(id);
    }
    // The buttons must say at once what they would act on.
    for (const shown of document.querySelectorAll(".messages")) render(shown, content());
    refresh();
  }

  /** @param {string} label @param {number[]} some */
  function checkbox(label, some) {
    /** @param {{ target: HTMLInputElement }} event */
    const onchange = ({ target }) => tick(some, target.checked);
    return h("input", { type: "checkbox", "aria-label": label, checked: some.every((id) => ids.has(id)), onchange });
  }

  /** @returns {Target} */
  function bulkTarget() {
    const done = () => ids.clear();
    if (ids.size) return { words: plural(ids.size, "selected message"), filter: { ids: [...ids] }, done };
    if (!text)
      return {
        words: total === undefined || total < 2 ? "all messages" : `all ${count(total)} messages`,
        filter: {},
        done,
      };
    return {
      words: "all messages that match the search",
      filter: given(way === "id" ? { ids: [Number(text)] } : { [way]: text }),
      done,
    };
  }

  /** @param {MessageInfo} message */
  const rowActions = (message) =>
    actions.map(({ verb, danger, open }) => {
      const target = {
        words: `message ${message.id}`,
        filter: { ids: [message.id] },
        done: () => ids.delete(message.id),
        message,
      };
      return button(verb, () => open(target), danger ? "quiet danger" : "quiet");
    });

  /** @param {Page<MessageInfo>} page */
  function results({ items, next }) {
    if (items.length === 0 && next) return empty("No match so far", "The next page searches further.");
    if (items.length === 0)
      return text ? empty("No message matches the search") : query.cursor ? empty("No more messages") : whenEmpty;
    /** @type {Column<MessageInfo>[]} */
    const shown = [{ title: "Id", cell: messageButton }, ...columns];
    if (actions.length) {
      const all = checkbox(
        "Select this page",
        items.map(({ id }) => id),
      );
      shown.unshift({ title: all, look: "narrow", cell: ({ id }) => checkbox(`Select message ${id}`, [id]) });
      shown.push(actionsColumn(rowActions));
    }
    return table(shown, items, ({ id }) => id);
  }

  /** @param {Action} action */
  function bulkButton({ verb, danger, open }) {
    const disabled = page instanceof Refusal || page.items.length === 0;
    const label = verb.replace(/^\w+/, ids.size ? `$& ${count(ids.size)} selected` : "$& all");
    return h("button", { class: danger && "danger", disabled, onclick: () => open(bulkTarget()) }, label);
  }

  /** @returns {Child} */
  function content() {
    const selectNone = ids.size > 0 && button("Select none", () => tick([...ids], false), "quiet");
    const clear = text && linkButton("Clear", hrefWith({ by: null, find: null, cursor: null }));
    return [
      heading("h2", title, note, selectNone, h("div", { class: "row" }, actions.map(bulkButton))),
      h("div", { class: "row inset" }, searchForm(ways, way, text), clear, controls),
      page instanceof Refusal
        ? empty("The search was refused", h("span", { class: "failure" }, page.message))
        : [results(page), pager(page)],
    ];
  }

  return h("section", { class: "card messages" }, content());
}
