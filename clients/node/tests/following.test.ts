import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { join } from "node:path";
import { test } from "node:test";
import { connect, startServer, temporaryFolder } from "./support/server.js";

function write(file: string, sql: string): void {
  execFileSync("sqlite3", ["-cmd", ".timeout 60000", file, sql]);
}

test("sync shows another program's commit", async (t) => {
  const file = join(temporaryFolder(t), "shop.db");
  write(file, "CREATE TABLE items (id INTEGER PRIMARY KEY, v INT)");
  write(file, "INSERT INTO items VALUES (1, 0)");
  const origin = `[origins.shop]\nurl = "${file}"\nfollow = true`;
  const pages = `${origin}\n[caches.items]\ntable = "items"\nmax_lag = "10s"`;
  const { seawall } = connect(t, await startServer(t, { pages }));
  for (let v = 1; v < 5; v++) {
    write(file, `UPDATE items SET v = ${v}`);
    await seawall.sync();
    assert.deepEqual(await seawall.rows("items").get("1"), { id: 1, v });
  }
});
