// The messages that a queue, topic or subscription holds, dead letters among them.

import { h } from "../lib/dom.js";
import { plural } from "../lib/format.js";
import { ask } from "./dialog.js";
import { field, input } from "./fields.js";
import { messageList } from "./message-list.js";
import { preview } from "./message.js";
import { startJob } from "./notices.js";
import { amount, badge, clipped, empty, fromNow } from "./widgets.js";

/** @import { Action, Target } from "./message-list.js" */
/** @import { Column } from "./table.js" */

const STATE_TONES = /** @type {const} */ ({ scheduled: "", ready: "", unsettled: "good", retrying: "warning" });

/** @type {Column<MessageInfo>[]} */
const READY_COLUMNS = [
  {
    title: "State",
    cell: ({ state, retry_at }) => [badge(state, STATE_TONES[state]), retry_at && [" ", fromNow(retry_at)]],
  },
  { title: "Sent", look: "optional", cell: ({ enqueued_at }) => fromNow(enqueued_at) },
  { title: "Key", look: "optional", cell: ({ key, ordering_key }) => clipped(key ?? ordering_key) },
  { title: "Body", look: "fill", cell: preview },
  { title: "Failures", look: "number optional", cell: ({ delivery_count }) => amount(delivery_count) },
];

/** @type {Column<MessageInfo>[]} */
const DEAD_COLUMNS = [
  {
    title: "Reason",
    cell: ({ dead_letter: dead }) => dead && badge(dead.reason, dead.reason === "rejected" ? "bad" : "warning"),
  },
  { title: "Error", look: "wide", cell: ({ dead_letter: dead }) => dead && clipped(dead.error) },
  { title: "From", look: "optional", cell: ({ dead_letter: dead }) => dead && clipped(dead.original_queue) },
  { title: "Body", look: "fill optional", cell: preview },
];

/** @param {AddressInfo} info @returns {Action[]} */
function actions({ address, name, kind, dead_letters }) {
  /** @param {string} job @param {Target} target @param {object} [more] */
  const start = (job, { filter, done }, more) =>
    startJob(`api/messages/${job}`, { address }, { filter, ...more }).then(done);
  /** @type {Action} */
  const retry = {
    verb: "Retry",
    open: (target) =>
      ask(
        {
          title: `Retry ${target.words}?`,
          body: `Each leaves ${name} and goes back to the queue that gave it up.`,
          verb: "Retry",
        },
        () => start("redrive", target),
      ),
  };
  /** @type {Action} */
  const move = {
    verb: "Move",
    open(target) {
      const body = field("Move to", input("to", { required: true }), "A queue, topic or subscription that exists.");
      ask({ title: `Move ${target.words} from ${name}?`, body, verb: "Move" }, ({ to }) =>
        start("move", target, { to }),
      );
    },
  };
  /** @type {Action} */
  const purge = {
    verb: "Purge",
    danger: true,
    open(target) {
      const body = h("p", {}, "This cannot be undone. Messages that are not due yet stay.");
      ask({ title: `Purge ${target.words} from ${name}?`, body, verb: "Purge", danger: true }, () =>
        start("purge", target),
      );
    },
  };
  if (kind === "topic") return [];
  return dead_letters ? [retry, move, purge] : [move, purge];
}

/** @param {AddressInfo} info @param {Partial<Record<string, string>>} query @param {string} title */
export const readyList = (info, query, title) =>
  messageList({
    title,
    note: `${plural(info.ready, "message")}, in order of delivery`,
    path: "api/messages",
    scope: { address: info.address },
    total: info.ready,
    query,
    ways: ["key", "id", "selector"],
    columns: info.dead_letters ? DEAD_COLUMNS : READY_COLUMNS,
    actions: actions(info),
    whenEmpty: empty("No message is waiting"),
  });
