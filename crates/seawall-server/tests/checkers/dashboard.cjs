// Opens the dashboard in Chromium, sends reads meanwhile, and prints what the page then says.
// Arguments: the server's URL, its read token, a key that holds markup, and the pages of drills.

const assert = require("node:assert/strict");
const { PHONE, fits, run } = require("./browser.cjs");

const [url, token, markup, ...drillPages] = process.argv.slice(2);

async function read(key) {
  const path = `${url}/v1/caches/items/keys/${encodeURIComponent(key)}`;
  const reply = await fetch(path, { headers: { authorization: `Bearer ${token}` } });
  await reply.arrayBuffer();
  assert.ok([200, 404].includes(reply.status), `${key}: ${reply.status}`);
}

/** Reads until the page shows a rate, and gives the number of reads. */
async function sendTraffic(page) {
  const rate = page.locator("#tiles .tile", { hasText: "Reads a second" }).locator("b");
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
  await page.locator("#explanation code").getByText(JSON.stringify(key), { exact: true }).waitFor();
  return page.locator("#explanation code, #explanation dd").allTextContents();
}

async function look(page) {
  await page.goto(url);
  await page.fill("#token", token);
  assert.ok(await page.locator("#board").isHidden());
  await page.press("#token", "Enter");
  await page.getByRole("link", { name: "items" }).click();
  const reads = await sendTraffic(page);
  assert.ok(await page.locator("#login").isHidden());
  await page
    .locator("#tiles")
    .getByText(`${reads.toLocaleString("en")} since start`, { exact: true })
    .waitFor();

  const numbers = async (selector) => {
    const texts = await page.locator(selector).allTextContents();
    return texts.map((text) => Number(text.replace(/\D/g, "")));
  };
  const seen = {
    reads,
    totals: await numbers("#tiles .tile :last-child"),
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
  await page.setViewportSize(PHONE);
  assert.ok(await fits(page), "the dashboard is wider than a phone");

  await explain(page, "shoe ");
  const lead = page.locator("#explanation .lead");
  const { y, height } = await lead.boundingBox();
  assert.ok(y >= 0 && y + height <= PHONE.height, "the explanation is out of view");
  seen.shoe = await lead.textContent();
  await page.getByText(/^As of \d+ s ago\.$/).waitFor();
  assert.deepEqual(await cut(page, "#hot code"), []);

  seen.charts = [];
  for (const drillPage of drillPages) {
    await page.goto(`file://${drillPage}`);
    seen.charts.push(...(await page.locator("figcaption").allTextContents()));
    assert.ok(await fits(page), "the drill's page is wider than a phone");
    assert.deepEqual(await cut(page, "td, text"), []);
  }
  return seen;
}

/** The texts that reach past the screen, their own box or their chart. */
function cut(page, selector) {
  return page.$$eval(selector, (all) => {
    const isCut = (it) => {
      const [own, around] = [it, it.closest("svg, body")].map((box) => box.getBoundingClientRect());
      const isClipped = it instanceof HTMLElement && it.scrollWidth > it.clientWidth;
      return own.width > 0 && (own.left < around.left || own.right > around.right || isClipped);
    };
    return all.filter(isCut).map((it) => it.textContent);
  });
}

run(url, look);
