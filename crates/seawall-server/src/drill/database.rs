//! The demo's shop in SQLite, which counts what it is asked.
//!
//! SQLite answers in microseconds, so that no drill could trouble it. Here each query also holds
//! one of a few workers for a set time, as on a busy server, and the rest queue.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use rusqlite::Connection;
use seawall::{KeyScan, Origin, OriginError};
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;

pub(super) const ROWS: u64 = 10_000;
pub(super) const WORKERS: u32 = 8;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Product {
    pub(super) name: String,
    /// Each write adds one, so a lower number is an older row.
    pub(super) sales: i64,
}

#[derive(Clone)]
pub(super) struct Database(Arc<Shared>);

struct Shared {
    sqlite: Mutex<Connection>,
    workers: Semaphore,
    query_time: Duration,
    log: Mutex<Log>,
}

#[derive(Default)]
struct Log {
    inside: u32,
    events: Vec<Event>,
}

/// A call has come or gone.
pub(super) struct Event {
    pub(super) at: Instant,
    /// It is the arrival of a read.
    pub(super) query: bool,
    /// The calls that run or queue from now on.
    pub(super) inside: u32,
}

impl Database {
    pub(super) fn open(query_time: Duration) -> rusqlite::Result<Self> {
        let sqlite = Connection::open_in_memory()?;
        sqlite.execute_batch(include_str!("../cli/demo.sql"))?;
        let workers = Semaphore::new(WORKERS as usize);
        Ok(Self(Arc::new(Shared {
            sqlite: sqlite.into(),
            workers,
            query_time,
            log: Mutex::default(),
        })))
    }

    /// The events since this was last called.
    pub(super) fn take_events(&self) -> Vec<Event> {
        std::mem::take(&mut self.0.log.lock().events)
    }

    /// Reads rows at once and uncounted.
    pub(super) fn rows(&self, keys: &[u64]) -> rusqlite::Result<Vec<(u64, Product)>> {
        let sqlite = self.0.sqlite.lock();
        let mut select = sqlite.prepare_cached("SELECT name, sales FROM products WHERE id = ?")?;
        let mut rows = Vec::new();
        for &key in keys {
            let found = select.query_map([key as i64], product)?.next().transpose()?;
            rows.extend(found.map(|product| (key, product)));
        }
        Ok(rows)
    }

    /// Counts one more sale, and gives the row as committed.
    pub(super) async fn sell(&self, key: u64) -> Result<Product, OriginError> {
        let _inside = Inside::enter(&self.0.log, false);
        let sql = "UPDATE products SET sales = sales + 1 WHERE id = ? RETURNING name, sales";
        Ok(self.0.sqlite.lock().query_row(sql, [key as i64], product)?)
    }

    async fn query<T>(&self, read: impl FnOnce() -> rusqlite::Result<T>) -> Result<T, OriginError> {
        let _inside = Inside::enter(&self.0.log, true);
        let _worker = self.0.workers.acquire().await?;
        let rows = read()?;
        tokio::time::sleep(self.0.query_time).await;
        Ok(rows)
    }
}

fn product(row: &rusqlite::Row<'_>) -> rusqlite::Result<Product> {
    Ok(Product { name: row.get(0)?, sales: row.get(1)? })
}

impl Origin<u64, Product> for Database {
    async fn load(&self, key: &u64) -> Result<Option<Product>, OriginError> {
        Ok(self.load_many(&[*key]).await?.pop().map(|(_, product)| product))
    }

    async fn load_many(&self, keys: &[u64]) -> Result<Vec<(u64, Product)>, OriginError> {
        self.query(|| self.rows(keys)).await
    }

    fn max_batch(&self) -> usize {
        ROWS as usize
    }

    fn keys(&self) -> Option<KeyScan<'_, u64>> {
        let scan = self.query(|| {
            let sqlite = self.0.sqlite.lock();
            let mut select = sqlite.prepare("SELECT id FROM products")?;
            select.query_map([], |row| Ok(row.get::<_, i64>(0)? as u64))?.collect()
        });
        Some(stream::once(scan).boxed())
    }
}

struct Inside<'a>(&'a Mutex<Log>);

impl<'a> Inside<'a> {
    fn enter(log: &'a Mutex<Log>, query: bool) -> Self {
        log.lock().step(1, query);
        Self(log)
    }
}

impl Drop for Inside<'_> {
    fn drop(&mut self) {
        self.0.lock().step(-1, false);
    }
}

impl Log {
    fn step(&mut self, by: i32, query: bool) {
        self.inside = self.inside.saturating_add_signed(by);
        self.events.push(Event { at: Instant::now(), query, inside: self.inside });
    }
}
