// An address's settings, and changing them.

import { call } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { ask } from "./dialog.js";
import { field, input, select } from "./fields.js";
import { notify } from "./notices.js";
import { actionsColumn, table } from "./table.js";
import { badge, button, card, clipped, heading, muted } from "./widgets.js";

/** @type {Partial<Record<string, string[]>>} */
const CHOICES = {
  overflow: ["reject", "block", "discard_oldest", "discard_newest"],
  processing_mode: ["parallel", "sequential", "sequential_per_key"],
  consumers: ["shared", "failover", "exclusive"],
  on_reject: ["dead_letter", "retry"],
};

/** @type {Partial<Record<string, string>>} */
const MEANINGS = {
  block_timeout: "How long a blocked send waits for room.",
  consumers: "Whether consumers share the work, stand by, or are refused.",
  dead_letter_queue: "Where dead letters go. Empty deletes them.",
  deduplication_window: "How long a deduplication id is remembered.",
  delay: "For messages that name no time of their own.",
  delivery_limit: "Attempts before a message is dead-lettered. 0 is unlimited.",
  expiry_queue: "Where expired messages go. Empty deletes them.",
  max_message_size: "0 leaves only the broker's limit.",
  max_size: "Messages held before overflow applies. 0 is no limit.",
  on_reject: "What a consumer's rejection does.",
  overflow: "What a send does when there is no room.",
  processing_mode: "How many messages may be unsettled at once.",
  replicate_to: "The peers that get its messages.",
  retain: "A count or a duration of messages kept for replay.",
  retry_delay: "The wait after a first failed attempt.",
  retry_jitter: "The fraction by which a wait varies at random.",
  retry_max_delay: "The longest wait between attempts. 0 sets none.",
  retry_multiplier: "Each further wait is this many times the one before.",
  subscribe: "Topic patterns whose messages also land here.",
  time_to_live: "A message's lifetime from its due time. 0 is for ever.",
  visibility: "How long a consumer may hold a message. 0 is no limit.",
};

/** @param {unknown} value */
const asText = (value) => (Array.isArray(value) ? value.join(", ") : String(value ?? ""));

/** @param {AddressDetail} detail */
export function settingsCard({ address, name, settings, overrides }) {
  /** @param {string} key @param {unknown} value */
  async function change(key, value) {
    await call("PATCH", "api/address/settings", { address }, { [key]: value });
    notify(`Changed ${key} of ${name}.`);
  }

  /** @param {string} key */
  function edit(key) {
    const text = asText(settings[key]);
    const isList = Array.isArray(settings[key]);
    const choices = CHOICES[key]?.map((choice) => /** @type {[string, string]} */ ([choice, choice]));
    const control = choices ? select("value", choices, text) : input("value", { value: text });
    const hint = `${MEANINGS[key] ?? ""}${isList ? " Separate them with commas." : ""}`;
    ask({ title: `Change a setting of ${name}`, body: field(key, control, hint), verb: "Save" }, ({ value }) =>
      change(
        key,
        isList
          ? value
              .split(",")
              .map((entry) => entry.trim())
              .filter(Boolean)
          : value,
      ),
    );
  }

  /** @param {string} key */
  const reset = (key) =>
    ask(
      {
        title: `Reset ${key} of ${name}?`,
        body: "It takes its value from broker.toml again, or else the default.",
        verb: "Reset",
      },
      () => change(key, null),
    );

  return card(
    heading(
      "h2",
      "Settings",
      "A change holds at once, lasts through restarts, and beats broker.toml until it is reset.",
    ),
    table(
      [
        { title: "Key", cell: (key) => h("code", {}, key) },
        {
          title: "Value",
          cell: (key) => [
            clipped(asText(settings[key])) || muted("none"),
            key in overrides && [" ", badge("changed", "good")],
          ],
        },
        { title: "Meaning", look: "fill optional", cell: (key) => muted(MEANINGS[key]) },
        actionsColumn((key) => [
          key in overrides && button("Reset", () => reset(key), "quiet"),
          button("Edit", () => edit(key), "quiet"),
        ]),
      ],
      Object.keys(settings),
      (key) => key,
    ),
  );
}
