import { getAddresses, given, parseJson, post } from "../lib/api.js";
import { h, render } from "../lib/dom.js";
import { dateTime, reason, timeZone } from "../lib/format.js";
import { href, hrefWith } from "../lib/route.js";
import { field, formValues, input } from "../parts/fields.js";
import { afterField, atField, instant } from "../parts/when.js";
import { card, heading, segments } from "../parts/widgets.js";

/** @import { Child } from "../lib/dom.js" */

/** @param {boolean} required */
const scheduleIdField = (required) =>
  field(
    "Schedule id",
    input("schedule_id", { required }),
    "A name to cancel it by. It replaces what is pending under that name, but an unchanged repeat goes on.",
  );

/** @type {Record<string, { name: string, fields: () => Child }>} */
const TIMINGS = {
  now: { name: "Now", fields: () => h("p", { class: "muted" }, "At once, unless the queue has a delay of its own.") },
  after: { name: "After", fields: () => [afterField(), scheduleIdField(false)] },
  at: { name: "At", fields: () => [atField(), scheduleIdField(false)] },
  every: {
    name: "Every",
    fields: () => [
      field("Period", input("period", { required: true, placeholder: "1h" }), "Between deliveries."),
      field("Further deliveries", input("repeat", { type: "number", min: 0 }), "Empty for no end."),
      field("First delay", input("after"), "Empty to start now."),
      scheduleIdField(true),
    ],
  },
  cron: {
    name: "Cron",
    fields: () => [
      field(
        "Cron pattern",
        input("cron", { required: true, placeholder: "0 2 * * *" }),
        "As in crontab, Spring or Quartz.",
      ),
      field("Time zone", input("timezone", { value: timeZone })),
      scheduleIdField(true),
    ],
  },
};

/** What became of the last send, and where. @type {{ page: string, told: () => Child } | undefined} */
let outcome;
let isSending = false;

/** @param {string} text */
function parseProperties(text) {
  try {
    return parseJson(text);
  } catch (cause) {
    throw new Error(`The properties are not JSON: ${reason(cause)}`, { cause });
  }
}

/** @param {Record<string, string>} values */
const newMessage = ({ text, properties, priority, at, repeat, ...rest }) => ({
  text,
  ...given({
    ...rest,
    at: instant(at),
    properties: properties && parseProperties(properties),
    priority: priority && Number(priority),
    repeat: rest.period && Number(repeat || -1),
  }),
});

/** @param {string} address @param {string | undefined} scheduleId @param {Published} published */
function receipt(address, scheduleId, { id, due_at, duplicate }) {
  if (duplicate) return "Not stored: it is a duplicate of an earlier message.";
  if (id === null) return "Discarded: the address is full.";
  const due = Date.parse(due_at ?? "");
  const isPending = due > Date.now();
  // A repeat has a new id after each tick, and keeps its schedule id.
  const search = isPending && scheduleId ? { by: "schedule_id", find: scheduleId } : { by: "id", find: id };
  const link = href(isPending ? "scheduled" : "address", { address, ...search });
  return ["Stored as ", h("a", { href: link }, `message ${id}`), isPending && `, due ${dateTime(due)}`, "."];
}

/** @param {SubmitEvent} event */
async function send(event) {
  event.preventDefault();
  if (isSending) return;
  isSending = true;
  const { address, ...values } = formValues(event);
  const page = location.hash;
  try {
    const published = await post("api/messages", { address }, newMessage(values));
    outcome = { page, told: () => receipt(address, values.schedule_id, published) };
  } catch (error) {
    outcome = { page, told: () => h("span", { class: "failure" }, reason(error)) };
  }
  isSending = false;
  // Not left to the next refresh, which fails too when the broker is gone.
  for (const output of document.querySelectorAll("output")) render(output, outcome.told());
}

/** @param {string} title @param {Child} controls @param {...Child} fields */
const group = (title, controls, ...fields) =>
  card(heading("h2", title, null, controls), h("div", { class: "inset stack" }, fields));

/** @type {import("../main.js").Loader} */
export async function sendPage({ address, when = "now" }) {
  const known = await getAddresses();
  const timing = Object.hasOwn(TIMINGS, when) ? TIMINGS[when] : TIMINGS.now;
  const timings = Object.entries(TIMINGS).map(([when, { name }]) => ({
    name,
    link: hrefWith({ when }),
    chosen: name === timing.name,
  }));
  const message = group(
    "Message",
    null,
    field(
      "Address",
      input("address", { required: true, value: address, list: "addresses" }),
      "A queue's name, or topic://name.",
    ),
    h(
      "datalist",
      { id: "addresses" },
      known.map((info) => h("option", { value: info.address })),
    ),
    field("Body", h("textarea", { name: "text", rows: 14, spellcheck: "false" })),
    field(
      "Properties",
      h("textarea", {
        name: "properties",
        rows: 2,
        spellcheck: "false",
        placeholder: '{"region": "eu", "amount": 120}',
      }),
      "A JSON object, for selectors to match.",
    ),
  );
  const options = h(
    "div",
    { class: "fields" },
    field("Key", input("key"), "Messages with one key stay in order."),
    field("Priority", input("priority", { type: "number", min: 0, max: 9, placeholder: "4" }), "9 goes first, 0 last."),
    field("Time to live", input("time_to_live"), "From the due time, such as 1h."),
    field("Deduplication id", input("deduplication_id"), "A second send with it is not stored."),
    field("Subject", input("subject")),
    field("Content type", input("content_type")),
  );
  const form = h(
    "form",
    { class: "stack", onsubmit: send },
    h(
      "div",
      { class: "columns" },
      message,
      h(
        "div",
        { class: "stack" },
        group("When", segments("When", timings), h("div", { class: "fields" }, timing.fields())),
        group("Options", null, options),
      ),
    ),
    h(
      "div",
      { class: "row" },
      h("button", { class: "primary" }, "Send message"),
      h("output", {}, outcome?.page === location.hash && outcome.told()),
    ),
  );
  return { title: "Send", content: [heading("h1", "Send a message"), form] };
}
