// Numbers and times for people. Times are in the browser's zone.

export const SECOND = 1000;
export const MINUTE = 60 * SECOND;
export const HOUR = 60 * MINUTE;
export const DAY = 24 * HOUR;

/** @type {[string, number][]} */
const TIME_UNITS = [
  ["d", DAY],
  ["h", HOUR],
  ["m", MINUTE],
  ["s", SECOND],
];
const SIZE_UNITS = ["B", "KiB", "MiB", "GiB", "TiB"];

export const count = new Intl.NumberFormat("en").format;
export const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 }).format;

/** @param {number} n @param {string} noun */
export const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;

/** @param {number} bytes */
export function size(bytes) {
  const power = Math.min(Math.floor(Math.log2(bytes || 1) / 10), SIZE_UNITS.length - 1);
  return `${(bytes / 1024 ** power).toFixed(power ? 1 : 0)} ${SIZE_UNITS[power]}`;
}

/** The two largest units, such as "2h 5m". @param {number} ms */
export function duration(ms) {
  const first = TIME_UNITS.findIndex(([, length]) => ms >= length);
  if (first < 0) return `${Math.round(ms)}ms`;
  return TIME_UNITS.slice(first, first + 2)
    .flatMap(([unit, length]) => {
      const whole = Math.floor(ms / length);
      ms -= whole * length;
      return whole ? [`${whole}${unit}`] : [];
    })
    .join(" ");
}

/** @param {number} instant @param {number} now */
export function relative(instant, now) {
  const distance = Math.abs(instant - now);
  if (distance < SECOND) return "now";
  return instant > now ? `in ${duration(distance)}` : `${duration(distance)} ago`;
}

/** @param {Intl.DateTimeFormatOptions} options @returns {(instant: number) => string} */
const times = (options) => new Intl.DateTimeFormat("en-GB", options).format;

export const clockMinutes = times({ timeStyle: "short" });
export const clockSeconds = times({ timeStyle: "medium" });
export const dayOfMonth = times({ day: "numeric", month: "short" });
export const weekday = times({ weekday: "short", day: "numeric", month: "short" });
const fullDate = times({ dateStyle: "medium" });

/** @param {number} instant */
export const dateTime = (instant) => `${fullDate(instant)}, ${clockSeconds(instant)}`;

export const timeZone = new Intl.DateTimeFormat().resolvedOptions().timeZone;

/** How far the browser's zone is ahead of UTC at that instant, in ms. @param {number} instant */
export const zoneOffset = (instant) => -new Date(instant).getTimezoneOffset() * MINUTE;

/** @param {unknown} error */
export const reason = (error) => (error instanceof Error ? error.message : String(error));
