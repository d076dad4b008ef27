//! One cache's calls to Redis. The rules for a key are in the scripts, and those for the feed in
//! [`Feed`].

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use redis::{FromRedisValue, ToRedisArgs};

use super::fault::{Cause, Fault};
use super::feed::Feed;
use super::list::RedisList;
use super::names::Names;
use super::router::Router;
use super::script::{BEGIN, END, END_WITH_RECORD, FETCH, FILL, PEEK, RELEASE, RENEW, Script};
use crate::Error;
use crate::key::Name;
use crate::store::copies::CopyStore;
use crate::store::list::{ListStore, Shape};
use crate::store::shelf::Shelf;
use crate::store::{Ask, Backend, Change, Fetched, Page, Peeked, Position, Record, Slot};

pub(super) struct Redis {
    pub(super) router: Arc<Router>,
    pub(super) names: Arc<Names>,
    pub(super) feed: Feed,
}

impl Redis {
    async fn step<T: FromRedisValue>(
        &self,
        script: &Script,
        slot: &Slot,
        token: u64,
        rest: impl ToRedisArgs,
    ) -> Result<T, Fault> {
        let key = self.names.key(&slot.name);
        self.router.script(script, &[&key], (slot.epoch.0, token, rest)).await
    }
}

#[async_trait]
impl Backend for Redis {
    fn is_shared(&self) -> bool {
        true
    }

    fn copies(&self) -> Option<&dyn CopyStore> {
        Some(self)
    }

    fn shelf(&self) -> Option<&dyn Shelf> {
        Some(self)
    }

    fn list(&self, shape: &Shape) -> Arc<dyn ListStore> {
        Arc::new(RedisList::new(self, shape))
    }

    async fn fetch(&self, slot: &Slot, ask: Ask) -> Result<Fetched, Error> {
        let replace = ask.replace.map(|version| version.to_string()).unwrap_or_default();
        let (outcome, held): (String, Option<Held>) =
            self.step(&FETCH, slot, ask.token, (millis(ask.lease), replace)).await?;
        Ok(match (outcome.as_str(), held.map(record)) {
            ("fresh", Some(record)) => Fetched::Fresh(record),
            ("leased", record) => Fetched::Leased(record),
            (_, record) => Fetched::Busy(record),
        })
    }

    async fn peek(&self, slot: &Slot) -> Result<Peeked, Error> {
        let (held, lease_ms, open_writes): (Option<Held>, _, _) =
            self.step(&PEEK, slot, 0, NOTHING).await?;
        Ok(Peeked { record: held.map(record), lease_ms, open_writes })
    }

    async fn renew(&self, slot: &Slot, token: u64, lease: Duration) -> Result<(), Error> {
        Ok(self.step(&RENEW, slot, token, millis(lease)).await?)
    }

    async fn release(&self, slot: &Slot, token: u64) -> Result<(), Error> {
        Ok(self.step(&RELEASE, slot, token, NOTHING).await?)
    }

    async fn fill(&self, slot: &Slot, token: u64, record: &Record) -> Result<Option<i64>, Error> {
        Ok(self.step(&FILL, slot, token, arguments(record)).await?)
    }

    async fn begin(&self, slot: &Slot, mark: u64, deadline: Duration) -> Result<(), Error> {
        Ok(self.step(&BEGIN, slot, mark, millis(deadline)).await?)
    }

    async fn end(&self, slot: &Slot, mark: u64, record: Option<&Record>) -> Result<bool, Error> {
        self.feed.note_change();
        if let Some(record) = record {
            match self.step(&END_WITH_RECORD, slot, mark, arguments(record)).await {
                // There is no room for the new value, but the old one must still go.
                Err(fault) if fault.cause == Cause::Full => {}
                outcome => return Ok(outcome?),
            }
        }
        Ok(self.step(&END, slot, mark, NOTHING).await?)
    }

    async fn append(
        &self,
        node: u64,
        changes: &[Change],
        open_for: Option<Duration>,
    ) -> Result<(), Error> {
        self.feed.append(node, changes, open_for).await
    }

    async fn open_writes(&self) -> Result<Vec<Name>, Error> {
        self.feed.open_writes().await
    }

    async fn join(&self) -> Result<Position, Error> {
        self.feed.join().await
    }

    async fn read(&self, after: &Position) -> Result<Page, Error> {
        self.feed.read(after).await
    }

    async fn wait(&self, after: &Position, longest: Duration) -> Result<(), Error> {
        self.feed.wait(after, longest).await
    }

    async fn clear(&self) -> Result<(), Error> {
        self.feed.clear().await
    }
}

pub(super) const NOTHING: Option<u64> = None;

/// A record, as the scripts give it.
type Held = (u64, i64, i64, i64, u32, Option<Vec<u8>>);

fn record((version, age_ms, fresh_ms, keep_ms, load_micros, bytes): Held) -> Record {
    Record { bytes: bytes.map(Into::into), version, age_ms, fresh_ms, keep_ms, load_micros }
}

/// An absence has no last argument, which tells it from a value of no bytes.
fn arguments(record: &Record) -> impl ToRedisArgs {
    (record.version, record.fresh_ms, record.keep_ms, record.load_micros, record.bytes.as_deref())
}

pub(super) fn millis(span: Duration) -> u64 {
    span.as_nanos().div_ceil(1_000_000) as u64
}
