// Opens the dashboard in Chromium, sends reads meanwhile, and prints what the page then says.
// Arguments: the server's URL, its read token, a key that holds markup, and a drill's page.

const assert = require("node:assert/strict");
const { execFileSync } = require("node:child_process");
const { chromium } = require("playwright-core");

const [url, token, markup, drillPage] = process.argv.slice(2);

async function read(key) {
  const path = `${url}/v1/caches/items/keys/${encodeURIComponent(key)}`;
  const reply = await fetch(path, { headers: { authorization: `Bearer ${token}` } });
  await reply.arrayBuffer();
  assert.ok([200, 404].includes(reply.status), `${key}: ${reply.status}`);
}

/** Reads until the page shows a rate, and gives the number of reads. */
async function sendTraffic(page) {
  const rate = page.locator(".tile", { hasText: "Reads a second" }).locator("b");
  let reads = 0;
  for (let round = 0; round < 20 || !/[1-9]/.test(await rate.textContent()); round++) {
    const keys = [round % 50, round % 50, round % 50, 1, 2, 3, `none ${round}`, markup];
    await Promise.all(keys.map(read));
    reads += keys.length;
  }
  return reads;
}

async function explain(page, key) {
  await page.fill("#key", key);
  await page.press("#key", "Enter");
  await page.locator("#explanation code").getByText(key, { exact: true }).waitFor();
  return page.locator("#explanation dd").allTextContents();
}

function fits(page) {
  return page.evaluate(() => document.documentElement.scrollWidth <= window.innerWidth);
}

async function look(page) {
  const errors = [];
  page.on("console", (message) => message.type() === "error" && errors.push(message.text()));
  page.on("pageerror", (error) => errors.push(error.message));
  page.on("request", (request) => {
    if (!request.url().startsWith(`${url}/`) && !request.url().startsWith("file:")) {
      errors.push(`a request to ${request.url()}`);
    }
  });

  await page.goto(url);
  await page.fill("#token", token);
  assert.ok(await page.locator("#board").isHidden());
  await page.press("#token", "Enter");
  const reads = await sendTraffic(page);
  assert.ok(await page.locator("#login").isHidden());
  await page.getByText(`${reads.toLocaleString("en")} since start`, { exact: true }).waitFor();

  const numbers = async (selector) => {
    const texts = await page.locator(selector).allTextContents();
    return texts.map((text) => Number(text.replace(/\D/g, "")));
  };
  const seen = {
    reads,
    totals: await numbers(".tile :last-child"),
    ends: await numbers("#ends td:nth-child(3)"),
    health: await page.textContent("#health"),
    filter: await page.textContent("#filter .badge"),
    hot: await page.locator("#hot code").allTextContents(),
    value: await explain(page, "1"),
    markup: await explain(page, markup),
    images: await page.locator("main img").count(),
    areas: await page.locator("#reads-chart polygon").count(),
  };

  const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
  const light = await background();
  await page.emulateMedia({ colorScheme: "dark" });
  assert.notEqual(await background(), light);
  await page.setViewportSize({ width: 360, height: 700 });
  assert.ok(await fits(page), "the dashboard is wider than a phone");

  await page.goto(`file://${drillPage}`);
  assert.equal(await page.locator("figure polyline").count(), 6);
  assert.ok(await fits(page), "the drill's page is wider than a phone");
  return { ...seen, errors };
}

async function main() {
  const executablePath = execFileSync("sh", ["-c", "command -v chromium"]).toString().trim();
  const browser = await chromium.launch({ executablePath, args: ["--disable-quic"] });
  try {
    const page = await browser.newPage({ viewport: { width: 1280, height: 900 } });
    page.setDefaultTimeout(60_000);
    console.log(JSON.stringify(await look(page)));
  } finally {
    await browser.close();
  }
}

main();
