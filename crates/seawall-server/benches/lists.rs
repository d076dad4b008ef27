//! What 100,000 pages of a list cost PostgreSQL while rows are inserted and scores rise.
#![allow(clippy::unwrap_used)]

#[path = "../tests/server/lists/steady.rs"]
mod steady;
#[path = "../tests/support/mod.rs"]
mod support;

use seawall_testkit::{Postgres, Redis};

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let (db, redis) = tokio::join!(Postgres::start(), Redis::start());
    for (name, store) in [("one node", None), ("two nodes on Redis", Some(&redis))] {
        println!("{name}: {:.1?}", steady::run(&db, store, 100_000).await);
    }
}
