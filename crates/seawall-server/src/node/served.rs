//! One cache, as the listeners use it.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use seawall::{Cache, Error, Lookup};

use super::inspect::Inspected;
use super::latency::Latency;
use super::{Code, Failure};
use crate::client::Who;
use crate::config::CacheConfig;
use crate::key::KeySpec;
use crate::origin::watch::Tagger;
use crate::row::Row;

/// A cache, with what the listeners must know of it. Once a reload has replaced it, it is shut down
/// when nothing holds it any more.
pub(crate) struct Served {
    pub(crate) cache: Cache<String, Row>,
    pub(crate) origin: String,
    pub(crate) latency: Arc<Latency>,
    pub(crate) key: KeySpec,
    pub(crate) writable: bool,
    /// How long a token lasts. Only a computed cache has it.
    pub(super) compute_timeout: Option<Duration>,
    pub(crate) max_value: u64,
    /// Its source, its key and its gate, in a line for people.
    pub(crate) summary: String,
    /// What building it had to say.
    pub(super) notes: Vec<String>,
    pub(crate) inspected: Arc<Inspected>,
    pub(super) config: CacheConfig,
    /// Held while keys are being listed to warm it.
    pub(super) warming: Arc<tokio::sync::Mutex<()>>,
    /// What has replaced it. That must run for as long as this one may pass changes on.
    pub(super) heir: OnceLock<Arc<Self>>,
}

impl AsRef<Cache<String, Row>> for Served {
    fn as_ref(&self) -> &Cache<String, Row> {
        &self.cache
    }
}

impl Served {
    pub(super) fn tagger(&self) -> &Tagger {
        &self.inspected.description.tagger
    }

    #[inline]
    pub(crate) fn lookup_local(&self, who: Who, key: &str) -> Option<Lookup<Row>> {
        self.timed_if_found(|| self.cache.client(who).lookup_at_once(key))
    }

    /// Lends the values of some reads of one key each, from the first for as long as they are hits that
    /// fit in `room`. Gives their number.
    #[inline]
    pub(crate) fn lend_each(
        &self,
        who: Who,
        keys: &[impl AsRef<str>],
        room: usize,
        take: impl FnMut(Option<&[u8]>),
    ) -> usize {
        self.latency
            .sample_run(keys.len(), || self.cache.client(who).lend_bodies(keys, (1, room), take))
    }

    #[inline]
    pub(super) fn timed_if_found(
        &self,
        look: impl FnOnce() -> Option<Lookup<Row>>,
    ) -> Option<Lookup<Row>> {
        let timer = self.latency.sample();
        let found = look();
        if found.is_none() {
            // It was no read. The `lookup` that follows has a draw of its own.
            std::mem::forget(timer);
        }
        found
    }

    pub(crate) async fn lookup(&self, who: Who, key: &str) -> Result<Lookup<Row>, Error> {
        let _timer = self.latency.sample();
        self.cache.client(who).lookup(key).await
    }

    pub(crate) fn ensure_writable(&self) -> Result<(), Failure> {
        let detail = match self.compute_timeout {
            None => "this cache is read-only; set writable = true, or pass --writable",
            Some(_) => {
                "a computed cache has no rows to write; set or fill its keys, and invalidate them"
            }
        };
        self.writable.then_some(()).ok_or_else(|| Failure::new(Code::ReadOnly, detail))
    }

    /// Gives the number of keys that had a value. A cache of rows counts every key, since no node
    /// knows what the others held.
    pub(crate) async fn invalidate(&self, keys: &[String]) -> Result<usize, Error> {
        match self.compute_timeout {
            Some(_) => self.cache.remove_many(keys).await,
            None => self.cache.invalidate_many(keys).await.map(|()| keys.len()),
        }
    }

    pub(crate) async fn invalidate_tags(&self, named: &[String]) -> Result<(), Failure> {
        let known = named.iter().try_for_each(|tag| self.tagger().check(tag));
        known.map_err(|detail| Failure::new(Code::BadRequest, detail))?;
        let tags = Vec::from_iter(named.iter().map(|tag| self.tagger().respell(tag)));
        Ok(self.cache.invalidate_tags(&tags).await?)
    }
}
