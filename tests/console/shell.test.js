// What holds on every page.

const assert = require("node:assert/strict");
const { test } = require("./harness.js");

const markup = (label) => `<b id="markup">${label}</b><img src=x>&amp;'#%2F+`;
const QUEUE = markup("queue");
const TOPIC = markup("topic");

/** Puts HTML wherever a user's text can go, and returns each page with the texts that it shows. */
async function seedMarkup(broker) {
  const message = {
    text: markup("body"),
    key: markup("key"),
    subject: markup("subject"),
    properties: { [markup("name")]: "<i id=markup>value</i>" },
  };
  await broker.deadLetter(QUEUE, [{ message, error: markup("error") }]);
  await broker.send(QUEUE, [message, { ...message, after: "1h", schedule_id: markup("schedule") }]);
  await broker.create(`topic://${TOPIC}`);
  await broker.create(`topic://${TOPIC}::${markup("subscription")}`, { selector: "a = '<b id=markup>'" });
  await broker.client(markup("client")).consumer(QUEUE);
  const { id } = (await broker.get("connections")).items.at(-1);
  return [
    ["", {}, "Overview", QUEUE],
    ["scheduled", {}, "Scheduled", QUEUE, markup("schedule"), markup("body")],
    ["queues", {}, "Queues", QUEUE],
    ["address", { address: QUEUE }, QUEUE, markup("key"), markup("body")],
    ["address", { address: QUEUE, tab: "timeline" }, QUEUE, "Due in the next day"],
    ["address", { address: QUEUE, tab: "settings" }, QUEUE, `${QUEUE}.dlq`],
    ["topics", {}, "Topics", TOPIC],
    ["address", { address: `topic://${TOPIC}` }, TOPIC, markup("subscription"), "<b id=markup>"],
    ["connections", {}, "Connections", markup("client")],
    ["connection", { id }, markup("client"), QUEUE],
    ["send", { address: QUEUE }, "Send a message"],
    ["dead-letters", {}, "Dead letters", markup("error"), markup("body")],
  ];
}

async function visit(ui, [name, query, title, ...texts]) {
  await ui.open(name, query);
  await ui.page.getByRole("heading", { level: 1, name: title }).waitFor();
  for (const text of texts) await ui.page.getByText(text).first().waitFor({ state: "attached" });
}

test("HTML in names, keys, properties, errors and bodies stays text", async ({ ui, page, broker }) => {
  const assertNoMarkup = async () => assert.equal(await page.locator("#markup, img[src=x]").count(), 0);
  for (const stop of await seedMarkup(broker)) {
    await visit(ui, stop);
    await assertNoMarkup();
  }
  await ui.press(/^#\d+$/);
  for (const text of [...["body", "key", "subject", "name", "error"].map(markup), "<i id=markup>value</i>"])
    await ui.see(text, ui.dialog);
  await assertNoMarkup();
  await ui.confirm("Close");

  await ui.open("queues");
  await ui.follow(QUEUE);
  await ui.press("Purge all");
  await ui.see(QUEUE, ui.dialog);
  await assertNoMarkup();
  await ui.confirm("Purge");
  await ui.see("Purged 1 message.");

  ui.tolerate(/status of 404/);
  await ui.open("address", { address: markup("missing") });
  await ui.see("This cannot be shown");
  await assertNoMarkup();
});

test(
  "every page fits a phone, in the dark",
  async ({ ui, page, broker }) => {
    for (const stop of await seedMarkup(broker)) {
      await visit(ui, stop);
      assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth), page.url());
    }
    assert.equal(await page.evaluate(() => getComputedStyle(document.body).backgroundColor), "rgb(16, 20, 22)");
  },
  { viewport: { width: 360, height: 740 }, colorScheme: "dark" },
);

test("an empty broker and a wrong link explain themselves", async ({ ui }) => {
  const pages = {
    "": "No queues yet",
    scheduled: "Nothing is scheduled",
    topics: "No topics yet",
    connections: "No client is connected",
    constructor: "No such page",
  };
  for (const [name, text] of Object.entries(pages)) {
    await ui.open(name);
    await ui.see(text);
  }
  await ui.open("scheduled", { from: "yesterday" });
  await ui.see("This cannot be shown");
});

test("the overview's totals and rates follow the traffic", async ({ ui, page, broker }) => {
  const tile = (label) => page.locator(".tile", { hasText: label });
  await ui.open("");
  await ui.see("0/s", tile("Sent"));
  const rising = ui.see(/^[1-9].*\/s$/, tile("Sent"));
  await broker.send("q", [...Array(500).fill({ text: "now" }), { text: "later", after: "1h" }]);
  await rising;
  await ui.see(/^500$/, tile("Ready"));
  await ui.see(/^1$/, tile("Scheduled"));
  await ui.see(/^0\/s$/, tile("Sent"));
  const heights = await tile("Sent")
    .locator("polyline")
    .evaluate((line) => [...line.points].map(({ y }) => y));
  assert.ok(Math.min(...heights) < heights[0]);
});

test("a refresh keeps typing, ticks and selected text, while rows come and go", async ({ ui, page, broker }) => {
  await broker.send("q", [
    { text: "going", after: "1h", schedule_id: "going" },
    { text: "staying", after: "2h" },
  ]);
  await ui.open("scheduled");
  await ui.row("staying").getByRole("checkbox").check();
  await page.getByLabel("Search by").selectOption("Selector");
  await page.getByLabel("Search for").pressSequentially("half");
  await broker.send("other", [{ text: "coming", after: "30m" }]);
  await ui.rowsAre("coming", "going", "staying");
  await page.keyboard.type(" done");
  await page.getByText("staying").selectText();
  await broker.call("DELETE", "scheduled", { address: "q", schedule_id: "going" });
  await ui.rowsAre("coming", "staying");

  assert.equal(await page.evaluate(() => getSelection().toString()), "staying");
  assert.equal(await page.getByLabel("Search for").inputValue(), "half done");
  assert.equal(await page.getByLabel("Search by").inputValue(), "selector");
  assert.deepEqual(await ui.rows.getByRole("checkbox").evaluateAll((boxes) => boxes.map((box) => box.checked)), [
    false,
    true,
  ]);
});

test("a hidden tab asks for nothing", async ({ ui, page }) => {
  // Headless tabs are never hidden, so the test plays the browser's part.
  const setHidden = (value) =>
    page.evaluate((value) => {
      Object.defineProperty(document, "hidden", { value, configurable: true });
      document.dispatchEvent(new Event("visibilitychange"));
    }, value);
  await page.clock.install();
  await ui.open("connections");
  await ui.see("No client is connected");
  await setHidden(true);
  await page.evaluate(() => {
    const { fetch } = window;
    window.polls = 0;
    window.fetch = (url, options) => {
      if (url.pathname === "/api/overview") window.polls++;
      return fetch(url, options);
    };
  });
  await page.clock.runFor(12_000);
  assert.equal(await page.evaluate("polls"), 0);
  await setHidden(false);
  assert.ok((await page.evaluate("polls")) > 0);
});

test("the console says when the broker is gone, and recovers with it", async ({ ui, page, broker }) => {
  await ui.open("send");
  await ui.fill({ Address: "q", Body: "typed before" });
  ui.tolerate(/net::ERR_/);
  await broker.kill();
  await ui.see("The broker cannot be reached", page.getByRole("alert"));
  await ui.press("Send message");
  await ui.see("cannot be reached", page.locator("output"));
  await broker.start();
  await page.locator("#banner:empty").waitFor({ state: "attached" });
  await ui.press("Send message");
  await ui.see("Stored as");
  assert.equal((await broker.ready("q"))[0].body.text, "typed before");
});

test("a long job shows its progress, and can be stopped", async ({ ui, page }) => {
  // A real job ends too soon to be watched reliably, so these answers stand in for the broker's.
  const job = {
    id: 1,
    kind: "cancel",
    state: "running",
    total: 4000,
    examined: 1000,
    affected: 900,
    refused: 0,
    error: null,
  };
  await page.route("**/api/jobs", (route) => route.fulfill({ json: { items: [job], next: null } }));
  await page.route("**/api/jobs/1", (route) => {
    if (route.request().method() === "DELETE") job.state = "stopped";
    return route.fulfill({ json: job });
  });
  await ui.open("");
  await ui.see("Cancelling: 1,000 of about 4,000");
  job.examined = 3000;
  await ui.see("Cancelling: 3,000 of about 4,000");
  assert.equal(await page.getByRole("progressbar").evaluate((bar) => bar.position), 0.75);
  await ui.press("Stop");
  await ui.see("Cancelled 900 messages, then stopped.");
});

test(
  "an admin logs in and acts",
  async ({ ui }) => {
    ui.tolerate(/status of 401/);
    await ui.open("send");
    await ui.fill({ Address: "q", Body: "hello" });
    await ui.press("Send message");
    await ui.see("Stored as");
  },
  {
    config: '[[user]]\nname = "admin"\npassword = "test-only"\nadmin = true\nsend = ["#"]\n',
    httpCredentials: { username: "admin", password: "test-only" },
  },
);
