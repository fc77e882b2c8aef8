import { get, getPage } from "../lib/api.js";
import { count, plural } from "../lib/format.js";
import { href } from "../lib/route.js";
import { askToClose, connectionName, connectionTable } from "../parts/connection-table.js";
import { pager, table } from "../parts/table.js";
import {
  addressLink,
  amount,
  badge,
  button,
  card,
  clipped,
  empty,
  fromNow,
  heading,
  muted,
  tiles,
} from "../parts/widgets.js";

const LINKS_SHOWN = 500;

/** @type {import("../parts/table.js").Column<LinkInfo>[]} */
const LINK_COLUMNS = [
  { title: "Role", cell: ({ role }) => badge(role, role === "consumer" ? "good" : "") },
  {
    title: "Address",
    look: "rest",
    cell: ({ address }) => (address ? addressLink(address) : muted("named by each message")),
  },
  { title: "Selector", look: "optional", cell: ({ selector }) => clipped(selector) },
  { title: "Credit", look: "number", cell: ({ credit }) => (credit === 0 ? badge("none", "warning") : amount(credit)) },
  { title: "Unsettled", look: "number", cell: ({ unsettled }) => amount(unsettled) },
  { title: "Delivered", look: "number optional", cell: ({ delivered }) => amount(delivered) },
];

/** @type {import("../main.js").Loader} */
export async function connectionsPage({ cursor }, { connections, producers, consumers }) {
  const page = await getPage("api/connections", { cursor, limit: 50 });
  const note = `${plural(connections, "connection")}, with ${plural(producers, "producer")} and ${plural(consumers, "consumer")}`;
  const content = [
    heading("h1", "Connections", note),
    card(page.items.length ? connectionTable(page.items) : empty("No client is connected"), pager(page)),
  ];
  return { title: "Connections", content };
}

/** @type {import("../main.js").Loader} */
export async function connectionPage({ id }) {
  /** @type {ConnectionDetail} */
  const connection = await get(`api/connections/${Number(id)}`);
  const { user, peer, opened_at, links } = connection;
  const title = connectionName(connection);
  const content = [
    heading(
      "h1",
      title,
      [user ?? "Anonymous", peer && ` from ${peer}`, " · opened ", fromNow(opened_at)],
      button("Close", () => askToClose(connection, href("connections")), "danger"),
    ),
    tiles([
      { label: "Producers", value: count(connection.producers) },
      { label: "Consumers", value: count(connection.consumers) },
      { label: "Unsettled", value: count(connection.unsettled) },
      { label: "Open transactions", value: count(connection.transactions) },
    ]),
    card(
      heading("h2", "Links", [
        "Credit is how many more messages a consumer has asked for.",
        links.length > LINKS_SHOWN && ` These are the first ${LINKS_SHOWN} of ${count(links.length)}.`,
      ]),
      links.length ? table(LINK_COLUMNS, links.slice(0, LINKS_SHOWN), (link) => link.id) : empty("No links"),
    ),
  ];
  return { title, section: "connections", content };
}
