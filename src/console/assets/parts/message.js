// One message: in a cell, and in full.

import { get } from "../lib/api.js";
import { now } from "../lib/broker.js";
import { h } from "../lib/dom.js";
import { dateTime, duration, plural, relative, size } from "../lib/format.js";
import { nameOf } from "../lib/route.js";
import { openDialog } from "./dialog.js";
import { attempt } from "./notices.js";
import { button, facts, muted } from "./widgets.js";

const MOST_BODY_SHOWN = 64 * 1024;

/** @param {MessageInfo} message */
export const preview = ({ body }) =>
  body.text ? h("code", {}, body.text) : muted(body.size ? `${size(body.size)} of binary data` : "empty");

/** @param {RepeatInfo} repeat */
export function repeatRule({ cron, timezone, period, remaining, error }) {
  if (error) return `cannot be read: ${error}`;
  const rule = cron ? `${cron} (${timezone ?? "UTC"})` : `every ${duration(period ?? 0)}`;
  return remaining === null ? rule : `${rule}, ${plural(remaining, "run")} left`;
}

/** @param {Time | null} time */
const moment = (time) => time && [dateTime(Date.parse(time)), " ", muted(relative(Date.parse(time), now()))];

/** @param {MessageInfo} message */
function details(message) {
  const { body, repeat, dead_letter: dead } = message;
  const properties = Object.entries(message.properties);
  const notes = [size(body.size), body.text === null && "in Base64", body.truncated && "only the start is shown"];
  return [
    facts([
      ["Address", nameOf(message.address)],
      ["State", message.state],
      ["Reason", dead?.reason],
      ["Error", dead?.error],
      ["Came from", dead?.original_queue],
      ["Sent", moment(message.enqueued_at)],
      [repeat ? "Next run" : "Due", moment(message.due_at)],
      ["Repeats", repeat && repeatRule(repeat)],
      ["Next attempt", moment(message.retry_at)],
      ["Expires", moment(message.expires_at)],
      ["Schedule id", message.schedule_id],
      ["Key", message.key],
      ["Ordering key", message.ordering_key],
      ["Message id", message.message_id],
      ["Correlation id", message.correlation_id],
      ["Subject", message.subject],
      ["Reply to", message.reply_to],
      ["Content type", message.content_type],
      ["Priority", message.priority],
      ["Failed deliveries", message.delivery_count || null],
    ]),
    properties.length > 0 && [
      h("h3", {}, "Properties"),
      facts(properties.map(([name, value]) => [name, h("code", {}, JSON.stringify(value))])),
    ],
    h("h3", {}, "Body ", muted(notes.filter(Boolean).join(", "))),
    h("pre", { tabindex: 0, autofocus: true }, body.text ?? body.base64),
  ];
}

/** @param {MessageInfo} listed */
async function open(listed) {
  const path = listed.state === "scheduled" ? "api/scheduled" : "api/messages";
  const query = { address: listed.address, id: listed.id, max_body: MOST_BODY_SHOWN };
  // If the message has gone meanwhile, the list's excerpt is all there is.
  const message = (listed.body.truncated && (await get(path, query)).items[0]) || listed;
  openDialog(`Message ${message.id}`, true, (close) => [
    details(message),
    h("footer", { class: "row" }, button("Close", close)),
  ]);
}

/** @param {MessageInfo} message */
export const messageButton = (message) => button(`#${message.id}`, () => attempt(open(message)), "quiet");
