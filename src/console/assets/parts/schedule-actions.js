// What can be done to scheduled messages.

import { given } from "../lib/api.js";
import { h, render } from "../lib/dom.js";
import { DAY, HOUR, MINUTE, SECOND, dateTime } from "../lib/format.js";
import { nameOf } from "../lib/route.js";
import { ask } from "./dialog.js";
import { field, input, select } from "./fields.js";
import { repeatRule } from "./message.js";
import { startJob } from "./notices.js";
import { afterField, atField, instant } from "./when.js";
import { facts } from "./widgets.js";

/** @import { Action, Target } from "./message-list.js" */

/** @type {[string, string][]} */
const UNITS = Object.entries({ seconds: SECOND, minutes: MINUTE, hours: HOUR, days: DAY }).map(([name, ms]) => [
  String(ms),
  name,
]);

/** @type {Record<string, () => HTMLElement[]>} */
const NEW_TIME_FIELDS = {
  after: () => [afterField()],
  at: () => [atField()],
  shift: () => [
    field("Shift by", input("shift", { type: "number", required: true }), "Negative for sooner."),
    field("Unit", select("unit", UNITS, String(HOUR))),
  ],
};

function newTimeFields() {
  const fields = h("div", { class: "fields" }, NEW_TIME_FIELDS.after());
  /** @param {{ target: HTMLSelectElement }} event */
  const onchange = ({ target }) => render(fields, NEW_TIME_FIELDS[target.value]());
  const ways = Object.entries({ after: "After a delay", at: "At a time", shift: "Shifted from each due time" });
  return [field("New due time", select("way", ways, "after", { onchange })), fields];
}

/**
 * @param {{ address?: string, from?: string, to?: string, repeats?: boolean }} scope
 * @param {string} range The scope's times, in words.
 * @returns {Action[]}
 */
export function scheduleActions(scope, range) {
  /** @param {string} job @param {Target} target @param {object} [more] */
  function start(job, target, more) {
    const filter = { ...given(scope), ...target.filter };
    return startJob(
      `api/scheduled/${job}`,
      {},
      { filter: { ...filter, all: Object.keys(filter).length === 0 }, ...more },
    ).then(target.done);
  }

  /** Spells out what an action reaches. @param {Target} target */
  function reach({ message }) {
    const address = message?.address ?? scope.address;
    return facts([
      ["Address", address ? nameOf(address) : "Every address"],
      ["Due", message?.due_at ? dateTime(Date.parse(message.due_at)) : range || "At any time"],
      ["Schedule id", message?.schedule_id],
      ["Repeats", message ? message.repeat && repeatRule(message.repeat) : scope.repeats && "Only those that repeat"],
    ]);
  }

  return [
    {
      verb: "Run now",
      open(target) {
        const body = [
          reach(target),
          h("p", {}, "What runs now goes to consumers ahead of its time, and cannot be called back."),
        ];
        ask({ title: `Run ${target.words} now?`, body, verb: "Run now" }, () => start("run", target));
      },
    },
    {
      verb: "Reschedule",
      open: (target) =>
        ask(
          { title: `Reschedule ${target.words}`, body: [reach(target), newTimeFields()], verb: "Reschedule" },
          ({ after, at, shift, unit }) =>
            start(
              "reschedule",
              target,
              given({ after, at: instant(at), shift: shift && Number(shift) * Number(unit) }),
            ),
        ),
    },
    {
      verb: "Cancel",
      danger: true,
      open(target) {
        const body = [
          reach(target),
          h("p", {}, "What is cancelled is never delivered, and a repeat ends. This cannot be undone."),
        ];
        ask({ title: `Cancel ${target.words}?`, body, verb: "Cancel for good", danger: true }, () =>
          start("cancel", target),
        );
      },
    },
  ];
}
