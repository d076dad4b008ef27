// Drives the dashboard by steps that it reads from standard input, one line of JSON each, and answers
// each with a line. The test changes the world in between. The argument is the node's URL.

const assert = require("node:assert/strict");
const { createInterface } = require("node:readline");
const { PHONE, fits, run } = require("./browser.cjs");

const [url] = process.argv.slice(2);

const STEPS = {
  open: (page, path) => page.goto(url + path).then(() => null),
  fill: async (page, selector, text) => {
    await page.fill(selector, text);
    await page.press(selector, "Enter");
  },
  /** Waits until the text of a part that is in sight matches, and gives that text. */
  sees: async (page, selector, pattern) => {
    const part = page.locator(selector).filter({ hasText: new RegExp(pattern), visible: true });
    try {
      return await part.first().textContent();
    } catch {
      assert.fail(`no ${pattern} in ${await page.locator(selector).allTextContents()}`);
    }
  },
  count: (page, selector) => page.locator(selector).filter({ visible: true }).count(),
  phone: async (page) => {
    await page.setViewportSize(PHONE);
    assert.ok(await fits(page), "the page is wider than a phone");
  },
};

run(url, async (page) => {
  for await (const line of createInterface({ input: process.stdin })) {
    const [step, ...details] = JSON.parse(line);
    console.log(JSON.stringify((await STEPS[step](page, ...details)) ?? null));
  }
  return {};
});
