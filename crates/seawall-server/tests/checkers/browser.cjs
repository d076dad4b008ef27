// Opens a page in Chromium, and prints what `look` makes of it with every error that the page had.

const { execFileSync } = require("node:child_process");
const { chromium } = require("playwright-core");

const PHONE = { width: 360, height: 700 };

function fits(page) {
  return page.evaluate(() => document.documentElement.scrollWidth <= window.innerWidth);
}

async function run(url, look) {
  const executablePath = execFileSync("sh", ["-c", "command -v chromium"]).toString().trim();
  const browser = await chromium.launch({ executablePath, args: ["--disable-quic"] });
  try {
    const page = await browser.newPage({ viewport: { width: 1280, height: 900 } });
    page.setDefaultTimeout(60_000);
    const errors = [];
    page.on("console", (message) => message.type() === "error" && errors.push(message.text()));
    page.on("pageerror", (error) => errors.push(error.message));
    page.on("request", (request) => {
      if (!request.url().startsWith(`${url}/`) && !request.url().startsWith("file:")) {
        errors.push(`a request to ${request.url()}`);
      }
    });
    console.log(JSON.stringify({ ...(await look(page)), errors }));
  } finally {
    await browser.close();
  }
}

module.exports = { PHONE, fits, run };
