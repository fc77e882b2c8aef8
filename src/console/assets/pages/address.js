import { call, get, getPage, post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, plural, size } from "../lib/format.js";
import { go, href, hrefWith } from "../lib/route.js";
import { addressBadges, addressTable, createButton } from "../parts/address-table.js";
import { connectionTable } from "../parts/connection-table.js";
import { ask } from "../parts/dialog.js";
import { attempt, notify } from "../parts/notices.js";
import { readyList } from "../parts/ready-list.js";
import { settingsCard } from "../parts/settings.js";
import { pager } from "../parts/table.js";
import { timelineCard } from "../parts/timeline.js";
import { addressLink, button, card, empty, fromNow, heading, linkButton, segments, tiles } from "../parts/widgets.js";

/** @typedef {(detail: AddressDetail, query: Partial<Record<string, string>>) => Promise<HTMLElement>} Tab */

/** @type {Tab} */
async function subscriptionsTab({ address, name }, { cursor }) {
  const page = await getPage("api/addresses", { topic: name, cursor });
  return card(
    heading(
      "h2",
      "Subscriptions",
      "Each gets its own copy of what falls due.",
      createButton("subscription", `${address}::`),
    ),
    page.items.length ? addressTable("subscription", page.items) : empty("No subscriptions"),
    pager(page),
  );
}

/** @type {Tab} */
async function clientsTab({ address }, { cursor }) {
  const page = await getPage("api/connections", { address, cursor });
  return card(
    heading("h2", "Clients", "Connections with a link to this address. The counts are of all their links."),
    page.items.length ? connectionTable(page.items) : empty("No client is attached"),
    pager(page),
  );
}

/** @type {Record<string, Tab>} */
const TABS = {
  Subscriptions: subscriptionsTab,
  Messages: (detail, query) => readyList(detail, query, "Messages"),
  Timeline: ({ address, scheduled }, { span }) =>
    timelineCard({ query: { address, span }, known: [], pending: scheduled, spanLink: (span) => hrefWith({ span }) }),
  Clients: clientsTab,
  Settings: async (detail) => settingsCard(detail),
};

const TABS_OF = {
  queue: ["Messages", "Timeline", "Clients", "Settings"],
  topic: ["Subscriptions", "Messages", "Timeline", "Clients", "Settings"],
  subscription: ["Messages", "Clients", "Settings"],
};

/** @param {AddressInfo} info @param {string} then Where to go afterwards. */
function askToDelete({ address, name, kind, ready, scheduled, subscriptions }, then) {
  const also = subscriptions ? `, and ${plural(subscriptions, "subscription")}` : "";
  const body = `With it go ${count(ready)} ready and ${count(scheduled)} scheduled messages${also}. This cannot be undone.`;
  ask({ title: `Delete the ${kind} ${name}?`, body, verb: `Delete ${kind}`, danger: true }, async () => {
    await call("DELETE", "api/address", { address });
    notify(`Deleted ${name}.`);
    go(then);
  });
}

/** @param {AddressInfo} info */
function figures(info) {
  const scheduled = {
    label: "Scheduled",
    value: count(info.scheduled),
    note: info.next_due_at ? ["next due ", fromNow(info.next_due_at)] : "none pending",
    link: href("scheduled", { address: info.address }),
  };
  const all = [
    scheduled,
    {
      label: info.kind === "topic" ? "Held" : "Ready",
      value: count(info.ready),
      note: `${count(info.unsettled)} with consumers`,
    },
    { label: "Consumers", value: count(info.consumers), note: plural(info.producers, "producer") },
    { label: "Size", value: size(info.bytes), note: "ready and scheduled" },
  ];
  // A subscription's schedule and size are its topic's.
  return tiles(info.kind === "subscription" ? all.slice(1, 3) : all);
}

/** @type {import("../main.js").Loader} */
export async function addressPage(query) {
  /** @type {AddressDetail} */
  const detail = await get("api/address", { address: query.address });
  const { address, name, kind, paused, selector } = detail;
  const section = kind === "queue" ? "queues" : "topics";
  const tab = TABS_OF[kind].find((name) => name.toLowerCase() === query.tab) ?? TABS_OF[kind][0];
  const tabs = TABS_OF[kind].map((name) => ({
    name,
    link: href("address", { address, tab: name.toLowerCase() }),
    chosen: name === tab,
  }));
  const note = {
    queue: "Queue",
    topic: "Topic",
    subscription: [
      "Subscription to ",
      addressLink(address.split("::")[0]),
      selector && [" where ", h("code", {}, selector)],
    ],
  }[kind];
  const body = await TABS[tab](detail, query);
  body.dataset.key = `${tab} ${address}`;
  const content = [
    heading(
      "h1",
      [name, addressBadges(detail)],
      note,
      kind !== "subscription" && linkButton("Send here", href("send", { address })),
      button(paused ? "Resume" : "Pause", () =>
        attempt(post(`api/address/${paused ? "resume" : "pause"}`, { address })),
      ),
      button("Delete", () => askToDelete(detail, href(section)), "danger"),
    ),
    figures(detail),
    h("div", {}, segments("Sections", tabs)),
    body,
  ];
  return { title: name, section, content };
}
