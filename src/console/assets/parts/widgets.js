// Small pieces that the pages share.

import { now } from "../lib/broker.js";
import { h } from "../lib/dom.js";
import { count, dateTime, relative } from "../lib/format.js";
import { href, nameOf } from "../lib/route.js";

/** @import { Child } from "../lib/dom.js" */

/** @param {...Child} content */
export const card = (...content) => h("section", { class: "card" }, content);

/** @param {"h1" | "h2"} level @param {Child} title @param {Child} [note] @param {...Child} controls */
export const heading = (level, title, note, ...controls) =>
  h("header", { class: "heading" }, h("div", {}, h(level, {}, title), note && h("p", {}, note)), controls);

/** @param {string} title @param {Child} [advice] */
export const empty = (title, advice) => h("div", { class: "empty" }, h("strong", {}, title), advice);

/** @param {string} label @param {() => unknown} onclick @param {string} [look] */
export const button = (label, onclick, look) => h("button", { type: "button", class: look, onclick }, label);

/** @param {string} label @param {string} link */
export const linkButton = (label, link) => h("a", { class: "button", href: link }, label);

/** @param {string} text @param {"good" | "warning" | "bad" | ""} tone */
export const badge = (text, tone = "") => h("span", { class: `badge ${tone}` }, text);

/** @param {Child} content */
export const muted = (content) => h("span", { class: "muted" }, content);

/** Text of any length in a cell. @param {string | null} text */
export const clipped = (text) => text && h("span", { class: "clip", title: text }, text);

/** A count in a cell, where zeros stand back. @param {number | null} n */
export const amount = (n) => (n ? count(n) : muted(n ?? "–"));

/** @param {Time | null} time */
export const fromNow = (time) =>
  time
    ? h("time", { datetime: time, title: dateTime(Date.parse(time)) }, relative(Date.parse(time), now()))
    : muted("–");

/** @param {string} address */
export const addressLink = (address) => h("a", { href: href("address", { address }) }, clipped(nameOf(address)));

/** @param {{ label: string, value: string, note?: Child, link?: string, chart?: Child }[]} figures */
export const tiles = (figures) =>
  h(
    "div",
    { class: "tiles" },
    figures.map(({ label, value, note, link, chart }) =>
      h(
        link ? "a" : "div",
        { class: "card tile", href: link },
        h("span", {}, label),
        h("strong", {}, value),
        note && h("span", {}, note),
        chart,
      ),
    ),
  );

/** Links of which one is chosen. @param {string} label @param {{ name: string, link: string, chosen: boolean }[]} choices */
export const segments = (label, choices) =>
  h(
    "div",
    { class: "segments", role: "group", "aria-label": label },
    choices.map(({ name, link, chosen }) => h("a", { href: link, "aria-current": chosen && "true" }, name)),
  );

/** Leaves out facts that have no value. @param {[string, Child][]} pairs */
export const facts = (pairs) =>
  h(
    "dl",
    { class: "facts" },
    pairs.map(([name, value]) => (value || value === 0) && [h("dt", {}, name), h("dd", {}, value)]),
  );
