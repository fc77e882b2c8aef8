// Fields that say when a message is due.

import { timeZone } from "../lib/format.js";
import { field, input } from "./fields.js";

export const afterField = () =>
  field("Delay", input("after", { required: true, placeholder: "10m" }), "From now, such as 45s, 2h 30m or 7d.");

export const atField = () =>
  field("Due time", input("at", { type: "datetime-local", step: 1, required: true }), `In ${timeZone} time.`);

/** @param {string | undefined} local The value of `atField`. */
export const instant = (local) => local && new Date(local).toISOString();
