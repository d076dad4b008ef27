// node-redis on its default settings, against `seawall demo` at the URL in SEAWALL_URL.

const assert = require("node:assert/strict");
const { createClient } = require("redis");

const ids = (rows) => rows.map((row) => row && JSON.parse(row).id);

async function main() {
  const client = createClient({ url: process.env.SEAWALL_URL });
  await client.on("error", assert.ifError).connect();
  assert.equal(await client.get("products:99999"), null);
  assert.deepEqual(ids(await client.mGet(["products:1", "products:0"])), [1, null]);
  assert.equal(await client.exists(["products:1", "products:99999"]), 1);
  assert.deepEqual(await client.bf.mExists("products", ["1", "99999"]), [true, false]);

  const stored = await client.sendCommand(["SEAWALL.PUT", "products:44", '{"name": "Tø"}']);
  assert.equal(JSON.parse(stored).name, "Tø");
  assert.equal(await client.unlink("products:44"), 1);
  assert.equal(await client.get("products:44"), stored);

  const numbers = Array.from({ length: 200 }, (_, index) => 2000 + index);
  const rows = await Promise.all(numbers.map((number) => client.get(`products:${number}`)));
  assert.deepEqual(ids(rows), numbers);
  assert.deepEqual(ids(await client.multi().get("products:5").get("products:6").exec()), [5, 6]);

  await assert.rejects(client.set("products:1", "x"), /SEAWALL\.PUT/);
  await assert.rejects(client.get("products:x"), /BAD_KEY/);
  await client.close();
  console.log("passed");
}

main();
