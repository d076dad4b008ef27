//! A busy shop on PostgreSQL: pages within `keep`, inserts and rising scores, all at once. A test
//! runs it briefly, and `benches/lists.rs` at length.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use reqwest::Method;
use seawall_testkit::{Postgres, Redis};

use crate::support::{Server, send};

const CLIENTS: usize = 8;
const GROUPS: usize = 4;
const PAGES: usize = 5;

/// What followed the warm-up. Queries are counted by PostgreSQL.
#[derive(Debug)]
#[allow(dead_code, reason = "the test looks at a part")]
pub(crate) struct Cost {
    pub(crate) writes: i64,
    pub(crate) list_queries: i64,
    /// Each write reads its row back, which is one of these.
    pub(crate) row_queries: i64,
    pub(crate) local_pages: u64,
    pub(crate) time: Duration,
}

/// One node, or two on `redis`. Each client makes a write after every tenth read.
pub(crate) async fn run(db: &Postgres, redis: Option<&Redis>, reads: usize) -> Cost {
    db.run(
        "DROP TABLE IF EXISTS products;
         CREATE TABLE products AS
             SELECT id, id % 4 AS kind, id AS sales, md5(id::text) FROM generate_series(0, 9999) id;
         ALTER TABLE products ADD PRIMARY KEY (id); CREATE INDEX ON products (kind, sales)",
    )
    .await;
    let store = redis.map(|it| format!("store = {{ url = '{}', timeout = '20s' }}", it.url()));
    let config = format!(
        "{}
         origins.db = {{ url = '{}', wait = '5s' }}
         caches.products = {{ table = 'products', writable = true, max_lag = '20s', ttl = '1h' }}
         lists.best = {{ cache = 'products', score = 'sales', group = 'kind', keep = 100 }}",
        store.unwrap_or_default(),
        db.url()
    );
    let nodes = 1 + usize::from(redis.is_some());
    let servers = join_all((0..nodes).map(|_| Server::with_config(&config))).await;
    let read = async |server: &Server, turn: usize| {
        let (group, offset) = (turn % GROUPS, turn / GROUPS % PAGES * 20);
        let path = format!("/v1/lists/best?group={group}&offset={offset}&limit=20");
        let reply = send(server.request(Method::GET, &path)).await;
        assert_eq!(reply.text.matches("\"md5\"").count(), 20, "{}", reply.text);
    };
    for server in &servers {
        server.filter("products").await;
        join_all((0..GROUPS * PAGES).map(|turn| read(server, turn))).await;
    }
    db.run("SELECT stats.pg_stat_statements_reset()").await;

    let started = Instant::now();
    let client = async |client: usize| {
        let server = &servers[client % nodes];
        for step in 0..reads / CLIENTS {
            read(server, step + client).await;
            if step % 10 == 9 {
                // No two clients write one row: writes that overlap leave it to be loaded.
                let turn = step / 10;
                let id =
                    client + CLIENTS * if turn % 2 == 0 { 2000 + turn } else { turn * 7 % 1250 };
                let row = format!(r#"{{"kind": {}, "sales": {}}}"#, id % GROUPS, 10_000 + turn);
                assert_eq!(server.put(&format!("products/{id}"), &row).await.status, 200);
            }
        }
    };
    join_all((0..CLIENTS).map(client)).await;
    let time = started.elapsed();

    let calls = async |pattern: &str| {
        let sum = "SELECT coalesce(sum(calls), 0)::int8 FROM stats.pg_stat_statements";
        db.number(&format!("{sum} WHERE query LIKE '{pattern}'")).await
    };
    let statuses = join_all(servers.iter().map(Server::status)).await;
    Cost {
        writes: (reads / CLIENTS / 10 * CLIENTS) as i64,
        list_queries: calls("SELECT to_json(r.s)%").await,
        row_queries: calls("SELECT to_json(t.*)%").await,
        local_pages: statuses
            .iter()
            .flat_map(|it| it["lists"]["best"]["local_hits"].as_u64())
            .sum(),
        time,
    }
}
