// The corner of the page that tells how actions are going, and how they went.

import { call, post } from "../lib/api.js";
import { h, part, render } from "../lib/dom.js";
import { count, plural, reason } from "../lib/format.js";
import { refresh } from "../lib/refresh.js";
import { button } from "./widgets.js";

/** @import { Query } from "../lib/route.js" */

const GOOD_NEWS_MS = 6000;
const VERBS = {
  purge: ["Purging", "Purged"],
  move: ["Moving", "Moved"],
  redrive: ["Retrying", "Retried"],
  cancel: ["Cancelling", "Cancelled"],
  reschedule: ["Rescheduling", "Rescheduled"],
  run: ["Running", "Ran"],
};

/** @type {Set<{ id: number, text: string, bad: boolean }>} */
const notices = new Set();
let lastId = 0;
/** @type {Job[]} */
let running = [];

/** Bad news stays until it is dismissed. @param {string} text */
export function notify(text, bad = false) {
  const notice = { id: ++lastId, text, bad };
  notices.add(notice);
  if (!bad) setTimeout(() => notices.delete(notice) && draw(), GOOD_NEWS_MS);
  draw();
}

/** Reports the failure of an action that has no dialog to do so. @param {Promise<unknown>} action */
export const attempt = (action) => action.then(refresh, (error) => notify(reason(error), true));

/** @param {string} path @param {Query} query @param {object} body */
export async function startJob(path, query, body) {
  const job = await post(path, query, body);
  running = [job, ...running.filter(({ id }) => id !== job.id)];
  showJobs(running);
}

/** Shows every running job, whoever started it, and the outcome of those that were running. @param {Job[]} jobs */
export function showJobs(jobs) {
  const ended = jobs.filter((job) => job.state !== "running" && running.some(({ id }) => id === job.id));
  running = jobs.filter((job) => job.state === "running");
  for (const job of ended) notify(outcome(job), job.state === "failed" || job.refused > 0);
  draw();
}

/** @param {Job} job */
function outcome({ kind, state, affected, refused, error }) {
  if (state === "done" && affected + refused === 0) return "Nothing changed: no such message is waiting any more.";
  const sentences = [
    `${VERBS[kind][1]} ${plural(affected, "message")}${state === "done" ? "" : `, then ${state}`}.`,
    refused && `Left ${count(refused)} unchanged.`,
    error,
  ];
  return sentences.filter(Boolean).join(" ");
}

/** @param {Job} job */
function progress({ id, kind, examined, total }) {
  const text = `${VERBS[kind][0]}: ${count(examined)} of about ${count(total)}`;
  const stop = button("Stop", () => attempt(call("DELETE", `api/jobs/${id}`)), "quiet");
  return h(
    "div",
    { class: "card notice", "data-key": `job ${id}`, "aria-live": "off" },
    h("div", { class: "heading" }, h("span", {}, text), stop),
    h("progress", { value: examined, max: total, "aria-label": VERBS[kind][0] }),
  );
}

function draw() {
  const told = [...notices].map((notice) => {
    const dismiss = button("Dismiss", () => notices.delete(notice) && draw(), "quiet");
    return h(
      "div",
      { class: notice.bad ? "card notice failure" : "card notice", "data-key": notice.id },
      h("div", { class: "heading" }, h("span", {}, notice.text), dismiss),
    );
  });
  render(part("#notices"), running.map(progress), told);
}
