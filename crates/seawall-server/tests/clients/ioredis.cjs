// ioredis on its default settings, against `seawall demo` at the URL in SEAWALL_URL.

const assert = require("node:assert/strict");
const Redis = require("ioredis");

const ids = (rows) => rows.map((row) => row && JSON.parse(row).id);

async function main() {
  const client = new Redis(process.env.SEAWALL_URL);
  client.on("error", assert.ifError);
  assert.equal(await client.get("products:99999"), null);
  assert.deepEqual(ids(await client.mget("products:1", "products:0", "categories:2")), [
    1,
    null,
    2,
  ]);
  assert.equal(await client.exists("products:1", "products:99999"), 1);

  const stored = await client.call("SEAWALL.PUT", "products:43", '{"name": "Tø"}');
  assert.equal(JSON.parse(stored).name, "Tø");
  assert.equal(await client.del("products:43"), 1);
  assert.equal(await client.get("products:43"), stored);

  const numbers = Array.from({ length: 200 }, (_, index) => 1000 + index);
  const commands = numbers.map((number) => ["get", `products:${number}`]);
  for (const group of [client.pipeline(commands), client.multi(commands)]) {
    assert.deepEqual(ids((await group.exec()).map(([, row]) => row)), numbers);
  }

  await assert.rejects(client.set("products:1", "x", "EX", 60), /SEAWALL\.PUT/);
  await assert.rejects(client.get("products:x"), /BAD_KEY/);
  await client.quit();
  console.log("passed");
}

main();
