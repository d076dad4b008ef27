//! Ranked lists over HTTP, held against each database's own `ORDER BY`.

mod order;
mod routes;
mod steady;

use mysql_async::prelude::Queryable;
use seawall_testkit::{Mysql, Postgres, Redis};
use serde_json::Value;

use super::*;

enum Db {
    Sqlite(Scratch),
    Postgres(Postgres),
    Mysql(Mysql),
}

impl Db {
    fn origin(&self) -> String {
        let url = match self {
            Self::Sqlite(file) => file.path(),
            Self::Postgres(db) => db.url(),
            Self::Mysql(db) => db.url(),
        };
        format!("origins.db = {{ url = {url:?}, wait = '1m', timeout = '1m' }}\n")
    }

    async fn run(&self, sql: &str) {
        match self {
            Self::Sqlite(file) => file.connect().execute_batch(sql).unwrap(),
            Self::Postgres(db) => db.run(sql).await,
            Self::Mysql(db) => db.run(sql).await,
        }
    }

    /// The one column of text that `sql` selects.
    async fn column(&self, sql: &str) -> Vec<String> {
        match self {
            Self::Sqlite(file) => {
                let db = file.connect();
                let mut statement = db.prepare(sql).unwrap();
                statement.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
            }
            Self::Postgres(db) => {
                let rows = db.connect().await.query(sql, &[]).await.unwrap();
                rows.iter().map(|row| row.get(0)).collect()
            }
            Self::Mysql(db) => db.connect().await.query(sql).await.unwrap(),
        }
    }
}

/// `wanted` is the list's name and the query string.
async fn page(server: &Server, wanted: &str) -> Reply {
    send(server.request(Method::GET, &format!("/v1/lists/{wanted}"))).await
}

fn keys(page: &Reply) -> Vec<String> {
    assert_eq!(page.status, 200, "{}", page.text);
    let items = page.json()["items"].take();
    items.as_array().unwrap().iter().map(|item| item["key"].as_str().unwrap().into()).collect()
}

/// Every key of a list, read by cursor.
async fn walk(server: &Server, wanted: &str, limit: usize) -> Vec<String> {
    let (mut all, mut cursor) = (Vec::new(), String::new());
    loop {
        let page = page(server, &format!("{wanted}&limit={limit}&cursor={cursor}")).await;
        all.extend(keys(&page));
        let Value::String(next) = page.json()["next"].take() else { return all };
        cursor = next;
    }
}

#[tokio::test]
async fn pages_mixed_with_inserts_and_rising_scores_cost_no_query() {
    let (db, redis) = tokio::join!(Postgres::start(), Redis::start());
    for store in [None, Some(&redis)] {
        let cost = steady::run(&db, store, 1000).await;
        assert_eq!((cost.list_queries, cost.row_queries), (0, cost.writes), "{cost:?}");
    }
}
