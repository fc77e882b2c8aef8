// Calls the admin API.

import { queryString } from "./route.js";

/** @import { Query } from "./route.js" */

const TIMEOUT_MS = 15_000;
export const MOST_ADDRESSES = 1000;
const PAGE_SIZE = 25;
const MOST_PAGES_SEARCHED = 8;

/** The broker answered, and the request was at fault. Any other error means that the broker is in trouble. */
export class Refusal extends Error {}

/** Keeps every digit of a 64-bit integer. @param {string} text */
export const parseJson = (text) =>
  JSON.parse(text, (_, value, context) =>
    Number.isInteger(value) && !Number.isSafeInteger(value) ? JSON.rawJSON(context.source) : value,
  );

/**
 * @param {string} method @param {string} path @param {Query} query @param {object} [body]
 * @returns {Promise<any>}
 */
export async function call(method, path, query = {}, body) {
  // Not the page's whole URL, since fetch refuses one with a password in it.
  const url = new URL(path + queryString(query), location.origin + location.pathname);
  const headers = body && { "content-type": "application/json" };
  let response, text;
  try {
    response = await fetch(url, {
      method,
      headers,
      body: JSON.stringify(body),
      signal: AbortSignal.timeout(TIMEOUT_MS),
    });
    text = await response.text();
  } catch (cause) {
    throw new Error("The broker cannot be reached.", { cause });
  }
  const answer = response.headers.get("content-type")?.includes("json") ? parseJson(text) : null;
  if (response.ok) return answer;
  const sentence = answer?.error ?? `The broker answered ${response.status} ${response.statusText}.`;
  throw response.status < 500 ? new Refusal(sentence) : new Error(sentence);
}

/** @param {string} path @param {Query} [query] */
export const get = (path, query) => call("GET", path, query);

/** @param {string} path @param {Query} query @param {object} body */
export const post = (path, query = {}, body = {}) => call("POST", path, query, body);

/**
 * A page of a list. Goes on for a while past the empty pages that a search can give.
 * @param {string} path @param {Query} query @returns {Promise<Page<any>>}
 */
export async function getPage(path, query) {
  let page = await get(path, { limit: PAGE_SIZE, ...query });
  for (let pages = 1; page.next && page.items.length === 0 && pages < MOST_PAGES_SEARCHED; pages++) {
    page = await get(path, { limit: PAGE_SIZE, ...query, cursor: page.next });
  }
  return page;
}

/** The first page of the largest size, for charts and suggestions. @param {Query} [query] @returns {Promise<AddressInfo[]>} */
export const getAddresses = async (query) => (await get("api/addresses", { ...query, limit: MOST_ADDRESSES })).items;

/** For `catch`, where a part of a page shows its own refusal. @param {unknown} error */
export function refusal(error) {
  if (error instanceof Refusal) return error;
  throw error;
}

/** Leaves out what is empty. @param {Record<string, unknown>} fields */
export const given = (fields) => Object.fromEntries(Object.entries(fields).filter(([, value]) => (value ?? "") !== ""));
