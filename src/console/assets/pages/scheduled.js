import { Refusal, get, getAddresses } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { clockSeconds, dateTime, dayOfMonth, plural, timeZone } from "../lib/format.js";
import { go, href, hrefWith, nameOf } from "../lib/route.js";
import { select } from "../parts/fields.js";
import { messageList } from "../parts/message-list.js";
import { preview, repeatRule } from "../parts/message.js";
import { scheduleActions } from "../parts/schedule-actions.js";
import { rangeName, timelineCard } from "../parts/timeline.js";
import { addressLink, badge, clipped, empty, fromNow, heading, linkButton, muted, segments } from "../parts/widgets.js";

/** @param {MessageInfo} message */
function due({ due_at }) {
  const instant = Date.parse(due_at ?? "");
  return h("span", { title: dateTime(instant) }, muted(dayOfMonth(instant)), " ", clockSeconds(instant));
}

/** @param {RepeatInfo} repeat */
const repeatBadge = (repeat) => badge(`↻ ${repeatRule(repeat)}`, repeat.error ? "bad" : "good");

/** @param {boolean} onlyRepeats @returns {import("../parts/table.js").Column<MessageInfo>[]} */
const columns = (onlyRepeats) => [
  { title: onlyRepeats ? "Next run" : "Due", look: "optional", cell: due },
  { title: "When", cell: ({ due_at }) => fromNow(due_at) },
  { title: "Address", cell: ({ address }) => addressLink(address) },
  {
    title: "Schedule id or key",
    look: "optional",
    cell: ({ schedule_id, key }) => clipped(schedule_id) ?? muted(clipped(key)),
  },
  {
    title: "Body",
    look: "fill",
    cell: (message) => [message.repeat && [repeatBadge(message.repeat), " "], preview(message)],
  },
];

/** @param {AddressInfo[]} known @param {string | undefined} chosen */
function addressPicker(known, chosen) {
  const addresses = new Set(known.filter((info) => info.scheduled > 0).map((info) => info.address));
  if (chosen) addresses.add(chosen);
  /** @type {[string, string][]} */
  const choices = [...addresses].map((address) => [
    address,
    address.startsWith("topic:") ? `${nameOf(address)} (topic)` : nameOf(address),
  ]);
  /** @param {{ target: HTMLSelectElement }} event */
  const onchange = ({ target }) => go(hrefWith({ address: target.value, cursor: null }));
  return select("address", [["", "All addresses"], ...choices], chosen, {
    class: "picker",
    "aria-label": "Address",
    "data-key": chosen,
    onchange,
  });
}

/** A link that is cut short must not widen what "all" means. @param {string | undefined} from @param {string | undefined} to */
function describeRange(from, to) {
  if (!from && !to) return "";
  const ends = [from, to].map((end) => new Date(Number(end || NaN)).getTime());
  if (ends.some(Number.isNaN)) throw new Refusal("The link's from and to must both be epoch milliseconds.");
  return rangeName(ends[0], ends[1]);
}

/** @type {import("../main.js").Loader} */
export async function scheduledPage(query, overview) {
  const { address, from, to } = query;
  const range = describeRange(from, to);
  const repeats = query.repeats ? true : undefined;
  const [known, inRange, pending] = await Promise.all([
    getAddresses(),
    get("api/scheduled/count", { address, from, to }),
    address ? get("api/address", { address }).then((info) => info.scheduled) : overview.scheduled,
  ]);
  const scope = { address, from, to, repeats };
  const isNarrowed = repeats || query.find;
  const counted = `${inRange.estimated ? "About " : ""}${plural(inRange.count, "message")}`;
  const cards = await Promise.all([
    timelineCard({
      query,
      known,
      pending,
      spanLink: (span) => hrefWith({ span, from: null, to: null, cursor: null }),
      controls: addressPicker(known, address),
    }),
    messageList({
      title: range || (repeats ? "Repeats" : "Everything scheduled"),
      note: [
        isNarrowed ? "Soonest first" : `${counted}, soonest first`,
        range && [" · ", h("a", { href: hrefWith({ from: null, to: null, cursor: null }) }, "Show all times")],
      ],
      path: "api/scheduled",
      scope,
      total: repeats || inRange.estimated ? undefined : inRange.count,
      query,
      ways: ["schedule_id", "key", "id", "selector"],
      columns: columns(Boolean(repeats)),
      actions: scheduleActions(scope, range),
      controls: segments("Kind", [
        { name: "All", link: hrefWith({ repeats: null, cursor: null }), chosen: !repeats },
        { name: "Repeats", link: hrefWith({ repeats: "only", cursor: null }), chosen: Boolean(repeats) },
      ]),
      whenEmpty: range
        ? empty("Nothing is waiting for this time")
        : empty(repeats ? "Nothing repeats" : "Nothing is scheduled"),
    }),
  ]);
  const note = `Pick a bar to see its messages. Times are in ${timeZone}.`;
  const schedule = linkButton("Schedule a message", href("send", { address, when: "after" }));
  return { title: "Scheduled", content: [heading("h1", "Scheduled", note, schedule), cards] };
}
