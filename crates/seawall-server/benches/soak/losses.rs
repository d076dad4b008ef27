//! The entries that each kind of fault costs, counted by the database.
//!
//! One cache has no local tier and a TTL longer than any run. Its rows never change, and are read
//! only after each fault, so every row that the database then returns is an entry that Redis no
//! longer served. Other keys of the cache are invalidated all the time, so that a fault has changes
//! to lose.

use std::collections::BTreeMap;

use seawall_testkit::{Postgres, eventually};
use serde_json::json;

use super::Fleet;
use super::support::Server;

pub(crate) const CACHE: &str = "unchanged";
const ROWS: usize = 2000;
const BATCH: usize = 100;

/// Makes the table, and gives the cache's config.
pub(crate) async fn create_cache(db: &Postgres) -> String {
    db.run(&format!(
        "CREATE TABLE {CACHE} (id int PRIMARY KEY);
         INSERT INTO {CACHE} SELECT generate_series(0, {ROWS} - 1)"
    ))
    .await;
    format!("[caches.{CACHE}]\norigin = 'db'\ntable = '{CACHE}'\nttl = '30d'\nlocal_memory = 0\n")
}

/// A key that has no row, and is never read.
pub(crate) fn other_key() -> usize {
    fastrand::usize(ROWS..2 * ROWS)
}

pub(crate) struct Losses<'a> {
    fleet: &'a Fleet,
    db: &'a Postgres,
    /// For each kind of fault, what each of them cost.
    by_fault: BTreeMap<&'static str, Vec<usize>>,
}

impl<'a> Losses<'a> {
    pub(crate) async fn warm(fleet: &'a Fleet, db: &'a Postgres) -> Self {
        let losses = Self { fleet, db, by_fault: BTreeMap::new() };
        assert!(losses.refill().await >= ROWS, "the count misses loads");
        losses
    }

    /// Gives the entries lost since the last call, and puts them down to this fault.
    pub(crate) async fn count(&mut self, fault: &'static str) -> usize {
        let lost = self.refill().await;
        self.by_fault.entry(fault).or_default().push(lost);
        lost
    }

    pub(crate) fn print(&self) {
        println!("entries lost, of {ROWS} whose rows never change:");
        println!("{:>9} {:>14} {:>7} {:>7}", "faults", "that lost any", "mean", "worst");
        let share = |lost: usize, of: usize| format!("{:.1}%", 100.0 * lost as f64 / of as f64);
        for (fault, losses) in &self.by_fault {
            let (faults, costly) = (losses.len(), losses.iter().filter(|it| **it > 0).count());
            let mean = share(losses.iter().sum(), faults * ROWS);
            let worst = share(*losses.iter().max().unwrap(), ROWS);
            println!("{faults:>9} {costly:>14} {mean:>7} {worst:>7} {fault}");
        }
    }

    /// Gives the rows that a first reading of every key loads. A load that Redis did not take would
    /// be put down to the next fault, so the keys are then read until none is loaded.
    async fn refill(&self) -> usize {
        let loaded = self.read_all().await;
        if loaded > 0 {
            eventually("the entries are back", async || self.read_all().await == 0).await;
        }
        loaded
    }

    async fn read_all(&self) -> usize {
        let rows = format!(
            "SELECT coalesce(sum(rows), 0)::int8 FROM stats.pg_stat_statements
             WHERE query LIKE 'SELECT to_json(%{CACHE}%'"
        );
        let before = self.db.number(&rows).await;
        for first in (0..ROWS).step_by(BATCH) {
            let mut keys = Vec::from_iter(first..first + BATCH);
            eventually("the batch is answered", async || {
                keys = self.unanswered(&keys).await;
                keys.is_empty()
            })
            .await;
        }
        (self.db.number(&rows).await - before) as usize
    }

    async fn unanswered(&self, keys: &[usize]) -> Vec<usize> {
        let path = format!("/v1/caches/{CACHE}/get");
        let post = |node: &Server| node.request(reqwest::Method::POST, &path);
        let request = post(&self.fleet.nodes.borrow()[0]).json(&json!({ "keys": keys }));
        let reply = super::support::send(request).await.json();
        let failed = |(index, _): &(usize, usize)| reply["results"][index]["status"] != 200;
        keys.iter().copied().enumerate().filter(failed).map(|(_, key)| key).collect()
    }
}
