// Connections in a table, and closing one.

import { call } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { go, href } from "../lib/route.js";
import { ask } from "./dialog.js";
import { notify } from "./notices.js";
import { actionsColumn, table } from "./table.js";
import { amount, button, clipped, fromNow, muted } from "./widgets.js";

/** @param {ConnectionInfo} connection */
export const connectionName = ({ id, container_id }) => container_id || `Connection ${id}`;

/** @param {ConnectionInfo} connection @param {string} [then] Where to go afterwards. */
export function askToClose(connection, then) {
  const body =
    "Its unsettled messages are offered again, and its open transactions roll back. The client may reconnect.";
  ask({ title: `Close ${connectionName(connection)}?`, body, verb: "Close connection", danger: true }, async () => {
    await call("DELETE", `api/connections/${connection.id}`);
    notify(`Closed ${connectionName(connection)}.`);
    if (then) go(then);
  });
}

/** @param {ConnectionInfo[]} rows */
export const connectionTable = (rows) =>
  table(
    [
      {
        title: "Client",
        look: "rest",
        cell: (row) => h("a", { href: href("connection", { id: row.id }) }, clipped(connectionName(row))),
      },
      { title: "User", look: "optional", cell: (row) => clipped(row.user) ?? muted("anonymous") },
      { title: "From", look: "optional", cell: (row) => row.peer },
      { title: "Opened", look: "number optional", cell: (row) => fromNow(row.opened_at) },
      { title: "Producers", look: "number optional", cell: (row) => amount(row.producers) },
      { title: "Consumers", look: "number", cell: (row) => amount(row.consumers) },
      { title: "Unsettled", look: "number optional", cell: (row) => amount(row.unsettled) },
      actionsColumn((row) => button("Close", () => askToClose(row), "quiet danger")),
    ],
    rows,
    (row) => row.id,
  );
