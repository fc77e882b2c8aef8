// Shows the page that the address bar names.

import { Refusal, get } from "./lib/api.js";
import { record } from "./lib/broker.js";
import { h, part, render } from "./lib/dom.js";
import { reason } from "./lib/format.js";
import { keepFresh } from "./lib/refresh.js";
import { current, href } from "./lib/route.js";
import { addressPage } from "./pages/address.js";
import { queuesPage, topicsPage } from "./pages/addresses.js";
import { connectionPage, connectionsPage } from "./pages/connections.js";
import { deadLettersPage } from "./pages/dead-letters.js";
import { overviewPage } from "./pages/overview.js";
import { scheduledPage } from "./pages/scheduled.js";
import { sendPage } from "./pages/send.js";
import { showJobs } from "./parts/notices.js";
import { card, empty } from "./parts/widgets.js";

/** @typedef {{ title: string, section?: string, content: import("./lib/dom.js").Child }} View */
/** @typedef {(query: Partial<Record<string, string>>, overview: Overview) => Promise<View>} Loader */

/** @type {Map<string, Loader>} */
const PAGES = new Map([
  ["", overviewPage],
  ["scheduled", scheduledPage],
  ["queues", queuesPage],
  ["topics", topicsPage],
  ["address", addressPage],
  ["dead-letters", deadLettersPage],
  ["connections", connectionsPage],
  ["connection", connectionPage],
  ["send", sendPage],
]);

const main = part("main");
let pageShown = current().page;

/** @param {string} title @param {string} explanation @returns {View} */
const deadEnd = (title, explanation) => ({
  title,
  content: card(empty(title, [explanation, h("p", {}, h("a", { href: href("") }, "Go to the overview"))])),
});

/** @param {Overview} overview */
async function loadView(overview) {
  const { page, query } = current();
  try {
    return (await PAGES.get(page)?.(query, overview)) ?? deadEnd("No such page", "The link may be mistyped.");
  } catch (error) {
    if (error instanceof Refusal) return deadEnd("This cannot be shown", error.message);
    throw error;
  }
}

/** @param {View} view */
function show({ title, section, content }) {
  const { page } = current();
  if (page !== pageShown) {
    pageShown = page;
    for (const dialog of document.querySelectorAll("dialog")) dialog.close();
    main.replaceChildren();
    main.focus();
    scrollTo(0, 0);
  }
  document.title = `${title} · DueMQ`;
  for (const link of part("nav").children) {
    link.ariaCurrent = link.getAttribute("href") === href(section ?? page) ? "page" : null;
  }
  render(main, content);
  main.ariaBusy = null;
}

// Until the new view is there, the old one's buttons would act on the old list.
addEventListener("hashchange", () => (main.ariaBusy = "true"));

keepFresh(async (isLatest) => {
  try {
    const [overview, jobs, trouble] = await Promise.all([
      get("api/overview"),
      get("api/jobs"),
      get("healthz").then(
        (health) => health.refusing_sends && `Sends are refused: ${health.refusing_sends}`,
        (error) => `The broker is not healthy: ${reason(error)}`,
      ),
    ]);
    if (!isLatest()) return;
    record(overview);
    showJobs(jobs.items);
    const view = await loadView(overview);
    if (!isLatest()) return;
    show(view);
    render(part("#banner"), trouble ?? "");
    main.classList.remove("stale");
  } catch (error) {
    if (!isLatest()) return;
    render(part("#banner"), `${reason(error)} This page is out of date, and keeps trying.`);
    main.classList.add("stale");
  }
});
