//! Random writes and reads, with ties, nulls and scores that a double cannot hold.

use fastrand::Rng;
use futures_util::future::join_all;

use super::*;

/// A list, its settings, and the `ORDER BY` that the manual gives for it.
const LISTS: [(&str, &str, &str); 4] = [
    ("big", "score = 'n', group = 'g'", "n IS NULL, n DESC"),
    ("real", "score = 'f', order = 'asc'", "f IS NULL, f"),
    ("exact", "score = 'd', group = 'g', order = 'asc'", "d IS NULL, d"),
    ("latest", "score = 'at'", "at IS NULL, at DESC"),
];

const GROUPS: [&str; 3] = ["a", "b", "it's"];

const COLUMNS: [(&str, &[&str]); 5] = [
    ("g", &[r#""a""#, r#""b""#, r#""it's""#, r#""a""#]),
    ("n", &["-1", "0", "9", "10", "9007199254740992", "9007199254740993", "-9223372036854775808"]),
    ("f", &["-1e300", "-0.5", "0", "1e-300", "0.1", "0.30000000000000004", "0.3", "1e18"]),
    ("d", &["-1.5", "0.000000001", "1.10", "1.1", "1.100000000000000001", "100000000000000000001"]),
    (
        "at",
        &[
            r#""1969-12-31 23:59:59""#,
            r#""2024-01-01 00:00:00""#,
            r#""2024-01-01 00:00:00.5""#,
            r#""2024-01-01 00:00:00.500001""#,
            r#""9999-01-01 00:00:00""#,
        ],
    ),
];

/// A table whose key is a text and a number, so that ties go by both.
struct Shop {
    db: Db,
    servers: Vec<Server>,
}

impl Shop {
    async fn new(db: Db) -> Self {
        let (text, float, time) = match db {
            Db::Sqlite(_) => ("TEXT", "REAL", "DATETIME"),
            Db::Postgres(_) => ("TEXT COLLATE \"en-x-icu\"", "FLOAT8", "TIMESTAMPTZ"),
            Db::Mysql(_) => ("VARCHAR(9) COLLATE utf8mb4_bin", "DOUBLE", "DATETIME(6)"),
        };
        db.run(&format!(
            "CREATE TABLE t (name {text}, id INT, g {text}, n BIGINT, f {float}, d DECIMAL(45, 20),
                at {time}, PRIMARY KEY (name, id))"
        ))
        .await;
        Self { db, servers: Vec::new() }
    }

    async fn serve(&mut self, nodes: usize, store: &str) {
        let mut config = self.db.origin() + store;
        config += "\ncaches.t = { table = 't', writable = true, consistency = 'strict' }";
        for (name, settings, _) in LISTS {
            config += &format!("\nlists.{name} = {{ cache = 't', keep = 4, {settings} }}");
        }
        self.servers = join_all((0..nodes).map(|_| Server::with_config(&config))).await;
    }

    async fn write(&self, server: &Server, random: &mut Rng) {
        let (name, id) =
            (["a", "B", "é"][random.usize(..3)], [-3, 2, 9, 10, 100][random.usize(..5)]);
        let mut fields = Vec::new();
        for (column, values) in COLUMNS {
            let value = values.get(random.usize(..=values.len())).unwrap_or(&"null");
            fields.extend((random.u8(..3) > 0).then_some((column, *value)));
        }
        let reply = match (random.u8(..8), fields.first()) {
            (0, _) => server.delete(&format!("t/{name},{id}")).await,
            (1, Some((column, value))) => {
                let value = value.replace('\'', "''").replace('"', "'");
                let this_row = format!("name = '{name}' AND id = {id}");
                self.db.run(&format!("UPDATE t SET {column} = {value} WHERE {this_row}")).await;
                server.post("t/invalidate", json!({"keys": [format!("{name},{id}")]})).await
            }
            _ => {
                let fields = fields.iter().map(|(column, value)| format!("{column:?}: {value}"));
                let body = format!("{{{}}}", fields.collect::<Vec<_>>().join(","));
                server.put(&format!("t/{name},{id}"), &body).await
            }
        };
        // A delete from another writer can come between a PUT and its read-back.
        let overtaken = reply.status == 409 && reply.json()["outcome"] == "committed";
        assert!(reply.status < 300 || overtaken, "{}", reply.text);
    }

    /// What to ask Seawall for, and the SQL for the same list.
    fn pick(&self, list: usize, group: &str) -> (String, String) {
        let (name, settings, order) = LISTS[list];
        let (key, bytewise) = match self.db {
            Db::Sqlite(_) => ("name || ',' || id", "name"),
            Db::Postgres(_) => ("name || ',' || id", "name COLLATE \"C\""),
            Db::Mysql(_) => ("concat(name, ',', id)", "name"),
        };
        let (group, only) = match settings.contains("group") {
            true => (group, format!("WHERE g = '{}'", group.replace('\'', "''"))),
            false => ("", String::new()),
        };
        let sql = format!("SELECT {key} FROM t {only} ORDER BY {order}, {bytewise}, id");
        (format!("{name}?group={group}"), sql)
    }

    async fn one_at_a_time(&self, seed: u64, steps: usize) {
        let mut random = Rng::with_seed(seed);
        for step in 0..steps {
            self.write(&self.servers[step % self.servers.len()], &mut random).await;
            let server = &self.servers[random.usize(..self.servers.len())];
            let (wanted, sql) = self.pick(random.usize(..LISTS.len()), GROUPS[random.usize(..3)]);
            let (offset, limit) = (random.usize(..6).saturating_sub(1), random.usize(1..5));
            let found = match step % 8 {
                0 => (walk(server, &wanted, limit).await, self.db.column(&sql).await),
                _ => (
                    keys(&page(server, &format!("{wanted}&offset={offset}&limit={limit}")).await),
                    self.db.column(&format!("{sql} LIMIT {limit} OFFSET {offset}")).await,
                ),
            };
            assert_eq!(found.0, found.1, "seed {seed}, step {step}: {sql} ({offset}, {limit})");
        }
    }

    async fn all_at_once(&self, seed: u64) {
        let work = async |worker: usize| {
            let (server, mut random) =
                (&self.servers[worker % 2], Rng::with_seed(seed * 10 + worker as u64));
            for _ in 0..8 {
                self.write(server, &mut random).await;
                let (wanted, _) = self.pick(random.usize(..LISTS.len()), GROUPS[random.usize(..3)]);
                keys(&page(server, &format!("{wanted}&limit=3")).await);
            }
        };
        join_all((0..6).map(work)).await;
        for (list, group) in (0..LISTS.len()).flat_map(|list| GROUPS.map(|group| (list, group))) {
            let ((wanted, sql), server) = (self.pick(list, group), &self.servers[list % 2]);
            assert_eq!(walk(server, &wanted, 2).await, self.db.column(&sql).await, "{seed}: {sql}");
        }
    }
}

/// `SEAWALL_SEEDS` makes it that many times as long.
async fn always_in_order(db: Db) {
    let seeds = std::env::var("SEAWALL_SEEDS").map_or(1, |seeds| seeds.parse().unwrap());
    let (mut shop, redis) = tokio::join!(Shop::new(db), Redis::start());
    shop.serve(1, "").await;
    for seed in 0..seeds {
        shop.one_at_a_time(seed, 100).await;
    }
    shop.serve(2, &format!("store = {{ url = '{}', timeout = '20s' }}", redis.url())).await;
    for seed in 0..seeds {
        shop.one_at_a_time(1000 + seed, 40).await;
        shop.all_at_once(2 * seed).await;
        shop.all_at_once(2 * seed + 1).await;
    }
}

#[tokio::test]
async fn sqlite() {
    always_in_order(Db::Sqlite(Scratch::sqlite("PRAGMA journal_mode = WAL"))).await;
}

#[tokio::test]
async fn postgres() {
    always_in_order(Db::Postgres(Postgres::start().await)).await;
}

#[tokio::test]
async fn mysql() {
    let db = Db::Mysql(Mysql::start().await);
    db.run(
        "CREATE TABLE u (id BINARY(16) PRIMARY KEY, f FLOAT, n INT, g VARCHAR(9));
         INSERT INTO u VALUES (REPEAT(X'ff', 16), 1, 1, 'É'), (REPEAT(X'0a', 16), 1, 1, 'e');
         CREATE TABLE c (id VARCHAR(9) PRIMARY KEY, n INT)",
    )
    .await;
    let caches = db.origin() + "caches = { u.table = 'u', c.table = 'c' }\n";
    let lists = "lists.u = { cache = 'u', score = 'n', group = 'g', keep = 1 }";
    let server = Server::with_config(&(caches.clone() + lists)).await;
    let found = walk(&server, "u?group=E", 1).await;
    assert_eq!(found.iter().map(|key| &key[..2]).collect::<Vec<_>>(), ["0a", "ff"]);
    let lists = "lists = { u = { cache = 'u', score = 'f' }, c = { cache = 'c', score = 'n' } }";
    let faults = routes::check(&(caches + lists)).await.err;
    assert!(faults.contains("score f is a FLOAT") && faults.contains("by key id"), "{faults}");
    always_in_order(db).await;
}
