//! One cache, as the listeners use it.

use std::sync::Arc;
use std::time::Duration;

use seawall::{Cache, Error, Lookup};

use super::latency::Latency;
use super::{Code, Failure};
use crate::client::Who;
use crate::key::KeySpec;
use crate::origin::Findings;
use crate::origin::watch::Tagger;
use crate::row::Row;

/// A cache, with what the listeners must know of it.
pub(crate) struct Served {
    pub(crate) cache: Cache<String, Row>,
    pub(crate) origin: String,
    pub(crate) latency: Latency,
    pub(crate) key: KeySpec,
    pub(crate) writable: bool,
    /// How long a token lasts. Only a computed cache has it.
    pub(super) compute_timeout: Option<Duration>,
    pub(super) tagger: Arc<Tagger>,
    pub(super) is_followed: bool,
    pub(crate) max_value: u64,
    /// Says what its rows are. Values are never taken from a cache of another identity.
    pub(super) identity: String,
    /// Its source, its key and its gate, in a line for people.
    pub(crate) summary: String,
    /// What start-up found that will fail when it is tried, or may surprise.
    pub(super) findings: Findings,
}

impl Served {
    #[inline]
    pub(crate) fn lookup_local(&self, who: Who, key: &str) -> Option<Lookup<Row>> {
        self.timed_if_found(|| self.cache.client(who).lookup_local(key))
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
        let known = named.iter().try_for_each(|tag| self.tagger.check(tag));
        known.map_err(|detail| Failure::new(Code::BadRequest, detail))?;
        let tags = Vec::from_iter(named.iter().map(|tag| self.tagger.respell(tag)));
        Ok(self.cache.invalidate_tags(&tags).await?)
    }
}
