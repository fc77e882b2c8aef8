// The brokers that topics are replicated to, and how far each lags.

import { duration } from "../lib/format.js";
import { table } from "./table.js";
import { amount, badge, clipped, muted } from "./widgets.js";

/** @param {PeerInfo} peer */
function state({ host, connected, error }) {
  if (host === null) return badge("removed", "warning");
  if (!connected) return badge("not connected", "bad");
  return error ? badge("held up", "warning") : badge("connected", "good");
}

/** @param {PeerInfo[]} rows */
export const peerTable = (rows) =>
  table(
    [
      { title: "Peer", cell: (row) => row.name },
      { title: "State", cell: state },
      { title: "Details", look: "rest", cell: (row) => clipped(row.error ?? row.host) },
      { title: "Backlog", look: "number", cell: (row) => amount(row.backlog) },
      { title: "Lag", look: "number", cell: (row) => (row.backlog ? duration(row.lag_ms) : muted("–")) },
    ],
    rows,
    (row) => row.name,
  );
