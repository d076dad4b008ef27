//! A read that takes no lease and loads nothing, as Redis's `GET` does.
//!
//! A miss here may end a session or hand out a lock, so it is never a guess. In a fleet the answer is
//! the store's, and is an error if the store cannot be asked. The gate has no say.

use std::sync::Arc;

use crate::entry::Entry;
use crate::entry::codec::Asking;
use crate::feed::Epoch;
use crate::key::Named;
use crate::limits::Payer;
use crate::read::Reader;
use crate::read::batch::Answer;
use crate::read::flight::Joined;
use crate::request_memory::Tab;
use crate::store::{FetchRequest, Fetched, Record, SMALL_VALUE, StoreKey, together};
use crate::{Consistency, Error, ErrorKind, Key, Lookup, Source, Value};

/// What the cache has for a key.
pub(super) struct Held<V> {
    /// The entry, if it is a value that has not expired and is not void.
    pub(super) live: Option<Entry<V>>,
    /// The version of the entry, live or not.
    pub(super) version: Option<u64>,
    /// The same entry, as a fleet's store has it.
    pub(super) record: Option<Record>,
}

impl<K: Key, V: Value> Reader<K, V> {
    pub(crate) async fn read_held(
        &self,
        payer: Payer,
        keys: &[Named<K>],
    ) -> Result<Vec<Answer<V>>, Error> {
        self.admit(payer, keys.len())?;
        let now = self.clock.now();
        keys.iter().for_each(|key| self.detector.note::<K>(&key.key, fastrand::u64(..), now));
        let tab = Tab::open(&self.fetcher.request_memory, keys.len());
        if self.policy.consistency == Consistency::Strict && !self.feed.catch_up().await {
            return Err(match self.feed.barriers_work() {
                true => self.feed.out_of_touch(),
                false => {
                    Error::new(ErrorKind::Store, "following is behind, and the cache is strict")
                        .retry_in(self.feed.max_lag)
                }
            });
        }
        if !self.feed.alone {
            tab.reserve(self.fetcher.overhead_of(keys.len())).await?;
        }
        let answers = together(keys.iter().map(|key| self.answer_from_held(key, &tab))).await;
        answers.iter().for_each(|answer| self.count(answer));
        if keys.len() > 1 { tab.check().map(|()| answers) } else { Ok(answers) }
    }

    async fn answer_from_held(&self, key: &Named<K>, tab: &Arc<Tab>) -> Answer<V> {
        if self.feed.alone {
            return Ok(self.lookup_of(self.held_here(key).live));
        }
        // Only then may a hit be answered from the local tier, so only then is a copy worth keeping.
        let keeps = self.policy.consistency == Consistency::Local;
        let hold = keeps.then(|| self.memory.flights.join(&key.name)).flatten();
        let asked = async {
            let epoch = self.feed.reach().await?;
            let held = self.held_in_store(key, epoch, tab).await?;
            // After a clear that this node has not heard of, a new entry looks like none.
            match held.live {
                None => match self.current_epoch().await? {
                    current if current == epoch => Ok(None),
                    current => Ok(self.held_in_store(key, current, tab).await?.live),
                },
                live => Ok(live),
            }
        };
        let live: Result<_, Error> = asked.await;
        if let Some(Joined { guard: Some(hold), .. }) = hold {
            let found = live.iter().flatten();
            hold.withdraw(|| found.for_each(|it| self.memory.entries.keep(&key.key, it.clone())));
        }
        live.map(|live| self.lookup_of(live))
    }

    pub(super) fn lookup_of(&self, live: Option<Entry<V>>) -> Lookup<V> {
        let source = if self.feed.alone { Source::Local } else { Source::Store };
        live.map_or(Lookup::nothing(source), |entry| Lookup::fresh(entry, source, self.clock.now()))
    }

    /// The epoch, as of every clear that was acknowledged before this call.
    pub(super) async fn current_epoch(&self) -> Result<Epoch, Error> {
        match self.feed.alone || self.feed.health.catch_up().await {
            true => Ok(self.feed.health.last_epoch()),
            false => Err(self.feed.out_of_touch()),
        }
    }

    /// For a node that is alone, whose local tier is all that there is.
    pub(super) fn held_here(&self, key: &Named<K>) -> Held<V> {
        let entry = self.memory.entries.get(&key.key);
        let version = entry.as_ref().map(|entry| entry.version);
        Held { live: entry.filter(|entry| self.is_live(entry)), version, record: None }
    }

    pub(super) async fn held_in_store(
        &self,
        key: &Named<K>,
        epoch: Epoch,
        tab: &Tab,
    ) -> Result<Held<V>, Error> {
        // The store may still hold the value that this node has removed.
        if self.fetcher.outbox.covers(&key.name) {
            return Err(self.feed.out_of_touch());
        }
        let (store_key, mut room) = (StoreKey { name: key.name.clone(), epoch }, SMALL_VALUE);
        let (record, at) = loop {
            self.fetcher.meter.admit_store_call(0)?;
            let sent = self.clock.now();
            match self.fetcher.leases.store.fetch(&store_key, FetchRequest::look(room)).await? {
                Fetched::Large(bytes) => room = tab.reserve(bytes).await.map(|()| bytes)?,
                Fetched::Fresh(record) => break (Some(record), sent),
                Fetched::Leased(old) | Fetched::Busy(old) | Fetched::Failed(old, _) => {
                    break (old, sent);
                }
            }
        };
        let bytes = record.as_ref().and_then(|it| it.bytes.as_ref()).map_or(0, |it| it.len());
        tab.charge(if room == SMALL_VALUE { bytes as u64 } else { 0 })?;
        let (codec, memory) = (&self.fetcher.codec, &self.memory);
        let decode = |record| codec.decode(&key.key, record, Asking { at, epoch }, memory);
        let fresh = record.as_ref().filter(|record| record.fresh_ms > 0).and_then(decode);
        let live = fresh.filter(|entry| !entry.is_absence() && !self.memory.candidate(entry).void);
        Ok(Held { live, version: record.as_ref().map(|record| record.version), record })
    }

    /// A soft clear does not count, since nothing here could replace the value.
    fn is_live(&self, entry: &Entry<V>) -> bool {
        !entry.is_absence()
            && self.clock.now() < entry.life.fresh_until
            && !self.memory.candidate(entry).void
    }
}
