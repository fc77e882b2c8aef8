// Gives each test a broker and a page. Any error in the browser fails the test.

const assert = require("node:assert/strict");
const nodeTest = require("node:test");
const { chromium } = require("playwright-core");
const { Broker } = require("./broker.js");

const HOUR = 3_600_000;
const DAY = 24 * HOUR;

let browser;
nodeTest.before(async () => {
  browser = await chromium.launch({ executablePath: process.env.CHROMIUM, args: ["--disable-gpu", "--disable-quic"] });
});
nodeTest.after(() => browser.close());

/** The console, as a user sees it. */
class Console {
  constructor(page, broker) {
    this.page = page;
    this.broker = broker;
    this.faults = [];
    this.tolerated = [];
    this.dialog = page.getByRole("dialog");
    this.rows = page.locator("tbody tr");
  }

  async watch() {
    const { page, faults } = this;
    page.on("pageerror", (error) => faults.push(error.stack));
    page.on(
      "console",
      (message) =>
        ["error", "warning"].includes(message.type()) && faults.push(`${message.text()} ${message.location().url}`),
    );
    page.on(
      "request",
      (request) => new URL(request.url()).origin !== this.broker.origin && faults.push(`Request to ${request.url()}`),
    );
    await page.addInitScript(() => {
      addEventListener("securitypolicyviolation", (event) => console.error(`Violation of ${event.violatedDirective}`));
    });
  }

  /** Chromium logs each failed request, so a test that causes one says so. */
  tolerate(pattern) {
    this.tolerated.push(pattern);
  }

  async open(name, query = {}) {
    await this.page.goto(`${this.broker.origin}/#/${name}?${new URLSearchParams(query)}`);
    await this.page.locator("main:not([aria-busy]) > .heading, main:not([aria-busy]) > .card").first().waitFor();
  }

  see(text, within = this.page) {
    return within.getByText(text).filter({ visible: true }).first().waitFor();
  }

  press(name, within = this.page) {
    return within.getByRole("button", { name, exact: true }).click();
  }

  follow(name, within = this.page.getByRole("main")) {
    return within.getByRole("link", { name, exact: true }).click();
  }

  async fill(values) {
    for (const [label, value] of Object.entries(values)) await this.page.getByLabel(label, { exact: true }).fill(value);
  }

  async confirm(verb) {
    await this.press(verb, this.dialog);
    await this.dialog.waitFor({ state: "detached" });
  }

  async search(way, text) {
    await this.page.locator("main:not([aria-busy])").waitFor();
    await this.page.getByLabel("Search by").selectOption(way);
    await this.fill({ "Search for": text });
    await this.press("Search");
  }

  row(text) {
    return this.rows.filter({ hasText: text });
  }

  /** Waits until the table has exactly one row for each text, in order. */
  rowsAre(...texts) {
    return this.page.waitForFunction((texts) => {
      const rows = [...document.querySelectorAll("tbody tr")];
      return rows.length === texts.length && rows.every((row, index) => row.textContent.includes(texts[index]));
    }, texts);
  }

  /** Waits until a whole refresh has begun and ended. */
  async refreshed() {
    await this.page.waitForRequest("**/api/overview");
    await this.page.waitForRequest("**/api/overview");
  }
}

function test(name, body, { config = "", ...browserOptions } = {}) {
  nodeTest(name, { timeout: 180_000 }, async (t) => {
    const broker = new Broker(t, config);
    const page = await browser.newPage({
      viewport: { width: 1280, height: 900 },
      timezoneId: "UTC",
      ...browserOptions,
    });
    const ui = new Console(page, broker);
    try {
      await ui.watch();
      await broker.start();
      await body({ ui, page, broker });
    } catch (error) {
      t.diagnostic([...ui.faults, "The page said:", await page.locator("body").innerText(), broker.log].join("\n"));
      throw error;
    } finally {
      await page.close();
      await broker.remove();
    }
    assert.deepEqual(
      ui.faults.filter((fault) => !ui.tolerated.some((pattern) => pattern.test(fault))),
      [],
    );
    assert.doesNotMatch(broker.log, /panicked/);
  });
}

/** Midnight UTC, that many days ahead. */
const midnight = (days) => (Math.floor(Date.now() / DAY) + days) * DAY;
const bodies = (messages) => messages.map(({ body }) => body.text);

module.exports = { DAY, HOUR, bodies, midnight, test };
