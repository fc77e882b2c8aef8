// The chart of what falls due.

import { MOST_ADDRESSES, get } from "../lib/api.js";
import { now } from "../lib/broker.js";
import { h } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { DAY, HOUR, MINUTE, SECOND } from "../lib/format.js";
import { href, nameOf } from "../lib/route.js";
import { card, clipped, empty, heading, muted, segments } from "./widgets.js";

/** @import { Child } from "../lib/dom.js" */
/** @import { Query } from "../lib/route.js" */
/** @typedef {{ name: string, step: number, buckets: number, tick: number, label: (instant: number) => string }} Span */
/** @typedef {{ address?: string, name: string, look: string, counts: number[] }} Series */

/** @type {Span[]} */
const SPANS = [
  { name: "Minute", step: SECOND, buckets: 60, tick: 10 * SECOND, label: format.clockSeconds },
  { name: "Hour", step: MINUTE, buckets: 60, tick: 10 * MINUTE, label: format.clockMinutes },
  { name: "Day", step: 30 * MINUTE, buckets: 48, tick: 3 * HOUR, label: format.clockMinutes },
  // The middle of a bar keeps its date when the clocks change.
  { name: "Month", step: DAY, buckets: 31, tick: 3 * DAY, label: (start) => format.dayOfMonth(start + DAY / 2) },
];
const COLOURS = [0, 1, 2, 3, 4];

/** An address keeps its colour for as long as it is among the fullest. @type {Map<string, number>} */
const colours = new Map();

/** @param {number[]} numbers */
const sum = (numbers) => numbers.reduce((total, n) => total + n, 0);

/** @param {Series[]} series @param {number} bucket */
const totalAt = (series, bucket) => sum(series.map(({ counts }) => counts[bucket]));

/** @param {number} from @param {number} to */
export function rangeName(from, to) {
  const clock = from % MINUTE === 0 && to % MINUTE === 0 ? format.clockMinutes : format.clockSeconds;
  if (to - from === DAY && (from + format.zoneOffset(from)) % DAY === 0) return format.weekday(from);
  const endDay = to - from >= DAY ? `${format.weekday(to)}, ` : "";
  return `${format.weekday(from)}, ${clock(from)} – ${endDay}${clock(to)}`;
}

/** Round values from 0 to at least `peak`. @param {number} peak */
function axis(peak) {
  const magnitude = 10 ** Math.floor(Math.log10(Math.max(peak / 4, 1)));
  const step = magnitude * ([1, 2, 5].find((factor) => factor * magnitude * 5 >= peak) ?? 10);
  return Array.from({ length: Math.max(Math.ceil(peak / step), 1) + 1 }, (_, index) => index * step);
}

/** Returns the addresses that have a colour, in its order. @param {AddressInfo[]} known */
function assignColours(known) {
  const ranked = known.filter((info) => info.scheduled > 0).sort((a, b) => b.scheduled - a.scheduled);
  const fullest = ranked.slice(0, COLOURS.length).map((info) => info.address);
  for (const address of colours.keys()) {
    if (!fullest.includes(address)) colours.delete(address);
  }
  const free = COLOURS.filter((colour) => ![...colours.values()].includes(colour));
  fullest.filter((address) => !colours.has(address)).forEach((address, index) => colours.set(address, free[index]));
  return [...colours].sort((a, b) => a[1] - b[1]).map(([address]) => address);
}

/**
 * A series for each of the addresses with most scheduled, and one for the rest.
 * @param {Span} span @param {number} from @param {string | undefined} address @param {AddressInfo[]} known
 */
async function loadSeries({ step, buckets }, from, address, known) {
  /** @param {string | undefined} address @returns {Promise<Timeline>} */
  const load = (address) => get("api/scheduled/timeline", { address, from, step, buckets });
  const coloured = assignColours(known);
  const named = address ? [address] : coloured;
  const timelines = await Promise.all(named.map(load));
  /** @type {Series[]} */
  const series = named.map((address, index) => ({
    address,
    name: nameOf(address),
    look: `series-${colours.get(address) ?? 0}`,
    counts: timelines[index].counts,
  }));
  const hasOthers =
    known.length >= MOST_ADDRESSES || known.some((info) => info.scheduled > 0 && !named.includes(info.address));
  if (!address && hasOthers) {
    // Asked for last, so that what falls due meanwhile is not taken for another address's.
    const whole = await load(undefined);
    const counts = whole.counts.map((total, index) => Math.max(total - totalAt(series, index), 0));
    series.push({ name: "others", look: "series-other", counts });
    timelines.push(whole);
  }
  return {
    series: series.filter(({ counts }) => counts.some(Boolean)),
    estimated: timelines.some(({ estimated }) => estimated),
  };
}

/** @param {KeyboardEvent} event */
function moveFocus(event) {
  const bar = /** @type {HTMLElement} */ (event.target);
  const target = {
    ArrowLeft: bar.previousElementSibling,
    ArrowRight: bar.nextElementSibling,
    Home: bar.parentElement?.firstElementChild,
    End: bar.parentElement?.lastElementChild,
  }[event.key];
  if (!(target instanceof HTMLElement) || event.altKey || event.metaKey) return;
  event.preventDefault();
  [bar.tabIndex, target.tabIndex] = [-1, 0];
  target.focus();
}

/** @param {Series} series @param {number} n */
const legendEntry = ({ name, look }, n) => [
  h("i", { class: `swatch ${look}` }),
  clipped(name),
  h("strong", {}, format.count(n)),
];

/** The label under a bar, if it gets one. @param {Span} span @param {number} start @param {number} index @param {number} offset */
function tick(span, start, index, offset) {
  if (index === 0) return h("span", { class: "tick now" }, "Now");
  const ticks = (start + offset) / span.tick;
  const hasRoom = index > span.buckets * 0.05 && index < span.buckets * 0.96;
  // On a narrow screen every other label goes, and those close to an end.
  const minor = ticks % 2 === 1 || index < span.buckets * 0.12 || index > span.buckets * 0.86;
  return Number.isInteger(ticks) && hasRoom && h("span", { class: minor ? "tick minor" : "tick" }, span.label(start));
}

/**
 * @param {Span} span @param {number} from @param {number[]} totals @param {Series[]} series
 * @param {Query} query What the bars' links carry on; its `from` and `to` name the chosen bar.
 */
function plot(span, from, totals, series, query) {
  const levels = axis(Math.max(...totals));
  const top = levels[levels.length - 1];
  const starts = totals.map((_, index) => from + index * span.step);
  const chosen = starts.find((start) => start === Number(query.from) && start + span.step === Number(query.to));
  const focused = starts.find((start) => String(start) === document.activeElement?.getAttribute("data-key"));

  const bars = starts.map((start, index) => {
    const total = totals[index];
    const present = series.filter(({ counts }) => counts[index] > 0);
    const when = rangeName(start, start + span.step);
    const range = start === chosen ? { from: null, to: null } : { from: start, to: start + span.step };
    return h(
      "a",
      {
        class: "bar",
        "data-key": start,
        href: href("scheduled", { ...query, ...range }),
        tabindex: start === (focused ?? chosen ?? from) ? 0 : -1,
        "aria-current": start === chosen && "true",
        "aria-label": `${when}: ${format.plural(total, "message")}`,
      },
      total > 0 &&
        h(
          "span",
          { class: "pile", "data-key": "pile", style: `--height: ${total / top};` },
          present.map(({ look, counts }) => h("i", { class: look, style: `--share: ${counts[index]};` })),
        ),
      tick(span, start, index, format.zoneOffset(now())),
      h(
        "span",
        { class: index > span.buckets / 2 ? "card tip left" : "card tip", "data-key": "tip" },
        h("strong", {}, when),
        present.toReversed().map((one) => h("span", { class: "row" }, legendEntry(one, one.counts[index]))),
        total === 0 && "Nothing falls due",
      ),
    );
  });
  return h(
    "div",
    { class: "timeline" },
    h(
      "div",
      { "aria-hidden": "true" },
      levels.map((level) =>
        h("div", { class: "gridline", style: `--at: ${level / top};` }, h("span", {}, format.compact(level))),
      ),
    ),
    h(
      "div",
      {
        class: "bars",
        role: "group",
        "aria-label": "Due times; the arrow keys move between them",
        onkeydown: moveFocus,
      },
      bars,
    ),
    series.length === 0 && empty(`Nothing falls due in the next ${span.name.toLowerCase()}`),
  );
}

/**
 * @param {object} options
 * @param {Partial<Record<string, string>>} options.query The `span`, the `address`, and the chosen bar.
 * @param {AddressInfo[]} options.known The addresses that may get a colour.
 * @param {number} options.pending How many are scheduled, however far ahead.
 * @param {(span: string) => string} options.spanLink
 * @param {Child} [options.controls]
 */
export async function timelineCard({ query, known, pending, spanLink, controls }) {
  const span = SPANS.find(({ name }) => name.toLowerCase() === query.span) ?? SPANS[2];
  const spanName = span.name.toLowerCase();
  // Bars start on round local times, so that each keeps its meaning as time passes.
  const from = now() - ((now() + format.zoneOffset(now())) % span.step);
  const { series, estimated } = await loadSeries(span, from, query.address, known);
  const totals = Array.from({ length: span.buckets }, (_, bucket) => totalAt(series, bucket));
  const total = sum(totals);
  const later = pending > total && !estimated ? ` · ${format.count(pending - total)} later` : "";
  const spans = SPANS.map(({ name }) => ({ name, link: spanLink(name.toLowerCase()), chosen: name === span.name }));
  const legend = series.map((one) =>
    one.address
      ? h("a", { href: href("scheduled", { span: spanName, address: one.address }) }, legendEntry(one, sum(one.counts)))
      : muted(legendEntry(one, sum(one.counts))),
  );
  return card(
    heading(
      "h2",
      `Due in the next ${spanName}`,
      `${estimated ? "About " : ""}${format.plural(total, "message")}${later}`,
      controls,
      segments("Time span", spans),
    ),
    h(
      "div",
      { class: "inset" },
      plot(span, from, totals, series, { span: spanName, address: query.address, from: query.from, to: query.to }),
      h("div", { class: "row legend" }, legend),
    ),
  );
}
