// Makes the README's picture: tests/console/run --screenshot

const assert = require("node:assert/strict");
const { test } = require("./harness.js");
const { seedShop } = require("./shop.js");

test("docs/console.png", async ({ ui, page, broker }) => {
  await seedShop(broker);
  await ui.open("scheduled");
  await page.locator(".bar").nth(12).click();
  await ui.see("Show all times");
  await page.locator(".bar").nth(12).hover();
  const picture = await page.screenshot({ path: "docs/console.png" });
  assert.ok(picture.length < 200_000, `${picture.length} bytes`);
});
