const assert = require("node:assert/strict");
const { DAY, HOUR, bodies, midnight, test } = require("./harness.js");

const day = midnight(3);

/** Three messages on one day, at two addresses, and one at the first instant of the next. */
async function seed(broker) {
  const ids = await broker.send("reminders", [
    { text: "dentist", at: day, schedule_id: "r-1", properties: { amount: 5 } },
    { text: "haircut", at: day + HOUR, key: "salon", properties: { amount: 50 } },
    { text: "next-day", at: day + DAY },
  ]);
  await broker.send("invoices", [{ text: "rent", at: day + DAY - 1, properties: { amount: 900 } }]);
  return ids;
}

const bar = (page, start) => page.locator(`.bar[data-key="${start}"]`);

test("a bar counts what falls due in it, lists it, and can be bookmarked", async ({ ui, page, broker }) => {
  await seed(broker);
  await ui.open("");
  await ui.see("Nothing falls due in the next day");
  await ui.follow("Month");
  await page.getByRole("link", { name: /: 3 messages$/ }).click();
  await ui.rowsAre("dentist", "haircut", "rent");
  await page.reload();
  await ui.rowsAre("dentist", "haircut", "rent");
  assert.equal(await bar(page, day).getAttribute("aria-current"), "true");

  await page.getByLabel("Address", { exact: true }).selectOption("invoices");
  await ui.rowsAre("rent");
  assert.match(await bar(page, day).getAttribute("aria-label"), /: 1 message$/);
  await page.goBack();
  await ui.rowsAre("dentist", "haircut", "rent");
  assert.equal(await page.getByLabel("Address", { exact: true }).inputValue(), "");
});

test("each span holds what is due within it", async ({ ui, broker }) => {
  await broker.send(
    "q",
    ["55s", "50m", "20h", "25d", "90d"].map((after) => ({ text: after, after })),
  );
  await ui.open("scheduled", { span: "minute" });
  await ui.see("1 message · 4 later");
  for (const [span, summary] of Object.entries({
    Hour: "2 messages · 3 later",
    Day: "3 messages · 2 later",
    Month: "4 messages · 1 later",
  })) {
    await ui.follow(span);
    await ui.see(summary);
  }
});

test("the fullest addresses get a colour each, and the others share one", async ({ ui, page, broker }) => {
  for (const n of [1, 2, 3, 4, 5, 6, 7]) await broker.send(`q${n}`, Array(n).fill({ text: "x", after: "1h" }));
  await ui.open("scheduled");
  await ui.see(/^28 messages$/);
  assert.deepEqual(await page.locator(".legend > *").allTextContents(), ["q77", "q66", "q55", "q44", "q33", "others3"]);
});

test(
  "a day's bar starts at the user's midnight",
  async ({ ui, page, broker }) => {
    const localMidnight = day - 5.5 * HOUR;
    await broker.send("q", [
      { text: "before", at: localMidnight - 1 },
      { text: "after", at: localMidnight },
    ]);
    await ui.open("scheduled", { span: "month" });
    await bar(page, localMidnight).click();
    await ui.rowsAre("00:00:00");
  },
  { timezoneId: "Asia/Kolkata" },
);

test("the keyboard reaches a bar, and keeps it through refreshes", async ({ ui, page, broker }) => {
  await seed(broker);
  await ui.open("scheduled", { span: "month" });
  await page.getByRole("link", { name: "Month" }).focus();
  await ui.refreshed();
  for (const key of ["Tab", "End", "Home", "ArrowRight", "ArrowRight", "ArrowRight", "ArrowRight", "ArrowLeft"])
    await page.keyboard.press(key);
  await ui.refreshed();
  await page.keyboard.press("Enter");
  await ui.rowsAre("dentist", "haircut", "rent");
});

test(
  "one message is cancelled, rescheduled or run, after a question",
  async ({ ui, page, broker }) => {
    await seed(broker);
    await ui.open("scheduled");
    await ui.press("Cancel", ui.row("rent"));
    await ui.confirm("Back");
    assert.equal((await broker.scheduled()).length, 4);
    await ui.press("Cancel", ui.row("rent"));
    await ui.confirm("Cancel for good");
    await ui.see("Cancelled 1 message.");

    await ui.press("Run now", ui.row("haircut"));
    await ui.confirm("Run now");
    await ui.rowsAre("dentist", "next-day");
    assert.deepEqual(bodies(await broker.ready("reminders")), ["haircut"]);

    await ui.press("Reschedule", ui.row("dentist"));
    await page.getByLabel("New due time").selectOption("at");
    await ui.fill({ "Due time": "2090-07-01T09:30" });
    await ui.confirm("Reschedule");
    await ui.rowsAre("next-day", "dentist");
    assert.equal((await broker.scheduled())[1].due_at, "2090-07-01T07:30:00.000Z");
  },
  { timezoneId: "Africa/Johannesburg" },
);

test("an action on all reaches only the bar, the address and the search", async ({ ui, page, broker }) => {
  await seed(broker);
  await ui.open("scheduled", { address: "queue://reminders", from: day, to: day + DAY });
  await ui.press("Reschedule all");
  await ui.see("Reschedule all 2 messages");
  await page.getByLabel("New due time").selectOption("shift");
  await ui.fill({ "Shift by": "2" });
  await ui.confirm("Reschedule");
  await ui.see("Rescheduled 2 messages.");
  const dueTimes = (await broker.scheduled()).map(({ due_at }) => Date.parse(due_at) - day);
  assert.deepEqual(dueTimes, [2 * HOUR, 3 * HOUR, DAY - 1, DAY]);

  await ui.search("Selector", "amount > 10");
  await ui.rowsAre("haircut");
  await ui.press("Cancel all");
  await ui.confirm("Cancel for good");
  await ui.see("No message matches the search");
  assert.deepEqual(bodies(await broker.scheduled()), ["dentist", "rent", "next-day"]);

  await ui.follow("Scheduled", page.getByRole("navigation"));
  await ui.rowsAre("dentist", "rent", "next-day");
  await page.getByLabel("Select this page").check();
  await ui.row("rent").getByRole("checkbox").uncheck();
  await ui.press("Run 2 selected now");
  await ui.confirm("Run now");
  await ui.rowsAre("rent");
  await ui.press("Cancel all");
  await ui.see("Every address", ui.dialog);
  await ui.confirm("Cancel for good");
  await ui.see("Nothing is scheduled");
});

test("search finds by schedule id, key and broker id, and explains a bad selector", async ({ ui, broker }) => {
  const ids = await seed(broker);
  await ui.open("scheduled");
  for (const [way, text, found] of [
    ["Schedule id", "r-1", "dentist"],
    ["Key", "salon", "haircut"],
    ["Broker id", String(ids[2]), "next-day"],
  ]) {
    await ui.search(way, text);
    await ui.rowsAre(found);
  }
  ui.tolerate(/status of 400/);
  await ui.search("Selector", "amount >");
  await ui.see("The search was refused");
  await ui.follow("Clear");
  await ui.rowsAre("dentist", "haircut", "rent", "next-day");
});

test("a repeat shows its rule and its next run", async ({ ui, broker }) => {
  await seed(broker);
  await broker.send("reports", [
    { text: "nightly", schedule_id: "nightly", cron: "0 2 * * *" },
    { text: "thrice", at: day, period: "90m", repeat: 2 },
  ]);
  await ui.open("scheduled");
  await ui.follow("Repeats");
  await ui.rowsAre("0 2 * * * (UTC)", "every 1h 30m, 3 runs left");
  await ui.see("02:00:00", ui.row("nightly"));
  await ui.press("Cancel all");
  await ui.confirm("Cancel for good");
  await ui.see("Nothing repeats");
  assert.equal((await broker.scheduled()).length, 4);
});

test("a long list has pages", async ({ ui, broker }) => {
  const texts = Array.from({ length: 27 }, (_, n) => `<${n}>`);
  await broker.send(
    "q",
    texts.map((text, n) => ({ text, at: day + n })),
  );
  await ui.open("scheduled");
  await ui.follow("Next page");
  await ui.rowsAre(...texts.slice(25));
  await ui.follow("First page");
  await ui.rowsAre(...texts.slice(0, 25));
});

test("acting too late says so, and a bad delay keeps the question open", async ({ ui, page, broker }) => {
  await seed(broker);
  await ui.open("scheduled");
  await ui.press("Reschedule", ui.row("dentist"));
  ui.tolerate(/status of 400/);
  await ui.fill({ Delay: "soon" });
  await ui.press("Reschedule", ui.dialog);
  await ui.dialog.getByRole("alert").waitFor();
  assert.equal(await page.getByLabel("Delay", { exact: true }).inputValue(), "soon");

  await broker.call("DELETE", "scheduled", { address: "reminders", schedule_id: "r-1" });
  await ui.fill({ Delay: "1h" });
  await ui.confirm("Reschedule");
  await ui.see("Nothing changed");
});
