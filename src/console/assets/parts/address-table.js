// Queues, topics and subscriptions in a table, and making new ones.

import { given, post } from "../lib/api.js";
import { size } from "../lib/format.js";
import { go, href } from "../lib/route.js";
import { ask } from "./dialog.js";
import { field, input } from "./fields.js";
import { table } from "./table.js";
import { addressLink, amount, badge, button, clipped, fromNow } from "./widgets.js";

/** @param {AddressInfo} info */
export const addressBadges = ({ paused, temporary, dead_letters, ready }) => [
  paused && [" ", badge("paused", "warning")],
  temporary && [" ", badge("temporary")],
  dead_letters && [" ", badge("dead letters", ready ? "bad" : "")],
];

/** @satisfies {Record<string, import("./table.js").Column<AddressInfo>>} */
const COLUMNS = {
  name: { title: "Name", look: "rest", cell: (info) => [addressLink(info.address), addressBadges(info)] },
  selector: { title: "Selector", cell: (info) => clipped(info.selector) },
  scheduled: { title: "Scheduled", look: "number", cell: (info) => amount(info.scheduled) },
  next: { title: "Next due", look: "number optional", cell: (info) => fromNow(info.next_due_at) },
  ready: { title: "Ready", look: "number", cell: (info) => amount(info.ready) },
  held: { title: "Held", look: "number", cell: (info) => amount(info.ready) },
  unsettled: { title: "Unsettled", look: "number optional", cell: (info) => amount(info.unsettled) },
  subscriptions: { title: "Subscriptions", look: "number optional", cell: (info) => amount(info.subscriptions) },
  consumers: { title: "Consumers", look: "number optional", cell: (info) => amount(info.consumers) },
  size: { title: "Size", look: "number optional", cell: (info) => (info.bytes ? size(info.bytes) : amount(0)) },
};

/** @type {Record<AddressInfo["kind"], (keyof typeof COLUMNS)[]>} */
const COLUMNS_OF = {
  queue: ["name", "scheduled", "next", "ready", "unsettled", "consumers", "size"],
  topic: ["name", "scheduled", "next", "held", "subscriptions", "consumers", "size"],
  subscription: ["name", "selector", "ready", "unsettled", "consumers"],
};

/** @param {AddressInfo["kind"]} kind @param {AddressInfo[]} rows */
export const addressTable = (kind, rows) =>
  table(
    COLUMNS_OF[kind].map((name) => COLUMNS[name]),
    rows,
    (info) => info.address,
  );

/** @param {AddressInfo["kind"]} kind @param {string} prefix What makes a name into an address. */
export function createButton(kind, prefix) {
  const body = () => [
    field("Name", input("name", { required: true }), "Its settings can be changed on its page."),
    kind === "subscription" && field("Selector", input("selector"), "Optional, such as region = 'eu'."),
  ];
  /** @param {Record<string, string>} values */
  async function create({ name, selector }) {
    const { address } = await post("api/address", { address: prefix + name }, given({ selector }));
    go(href("address", { address }));
  }
  return button(`New ${kind}`, () => ask({ title: `New ${kind}`, body: body(), verb: "Create" }, create));
}
