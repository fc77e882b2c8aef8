// An address's settings, and changing them.

import { call } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { ask } from "./dialog.js";
import { field, input, select } from "./fields.js";
import { notify } from "./notices.js";
import { actionsColumn, table } from "./table.js";
import { badge, button, card, heading, muted } from "./widgets.js";

/** @type {Partial<Record<string, string[]>>} */
const CHOICES = {
  overflow: ["reject", "block", "discard_oldest", "discard_newest"],
  processing_mode: ["parallel", "sequential", "sequential_per_key"],
  consumers: ["shared", "failover", "exclusive"],
  on_reject: ["dead_letter", "retry"],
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
    const hint = `${isList ? "Separate the entries with commas. " : ""}It holds at once, lasts through restarts and beats broker.toml.`;
    ask({ title: `Change a setting of ${name}`, body: field(key, control, hint), verb: "Save" }, ({ value }) =>
      change(key, isList ? value.split(",").map((entry) => entry.trim()).filter(Boolean) : value),
    );
  }

  /** @param {string} key */
  const reset = (key) =>
    ask({ title: `Reset ${key} of ${name}?`, body: "It takes its value from broker.toml again, or else the default.", verb: "Reset" }, () =>
      change(key, null),
    );

  return card(
    heading("h2", "Settings", "A change made here beats broker.toml until it is reset."),
    table(
      [
        { title: "Key", cell: (key) => h("code", {}, key) },
        { title: "Value", look: "fill", cell: (key) => [asText(settings[key]) || muted("none"), key in overrides && [" ", badge("changed", "good")]] },
        actionsColumn((key) => [key in overrides && button("Reset", () => reset(key), "quiet"), button("Edit", () => edit(key), "quiet")]),
      ],
      Object.keys(settings),
      (key) => key,
    ),
  );
}
