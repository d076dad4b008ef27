//! A read that the hit path could not answer. One key is a batch of one.

mod wait;

use std::sync::Arc;

use futures_util::{StreamExt, stream};
use tracing::{Instrument, debug_span};

use super::Reader;
use super::decide::{Decision, Occasion, RANDOM, Situation, decide};
use crate::budget::Priority;
use crate::clock::Moment;
use crate::computed::Asker;
use crate::entry::{Entry, Kind};
use crate::filter::check::Screened;
use crate::filter::gate::{FilterAnswers, Verdict};
use crate::key::Named;
use crate::limits::Payer;
use crate::request_memory::Tab;
use crate::soft_clears::Flaw;
use crate::stats::Count;
use crate::{Error, ErrorKind, Key, Lookup, Source, Value};

/// How many queries one batch runs at a time, when the origin cannot take it in one.
const QUERIES_PER_BATCH: usize = 8;

pub(crate) type Answer<V> = Result<Lookup<V>, Error>;

/// Who is reading, and what that reader knows about the writes that came before.
#[derive(Clone, Copy)]
struct Caller {
    payer: Payer,
    arrived: Moment,
    /// A flight with a higher number started after the caller arrived.
    latest_flight: u64,
    /// See [`Situation`] for these two.
    caught_up: bool,
    trusted_until: Moment,
    /// Whether the gate may reject this caller's keys.
    gated: bool,
    suspect: OnSuspect,
}

/// What a read gives to the flights that it starts.
struct Reading<'a, V> {
    tab: &'a Arc<Tab>,
    asker: Option<&'a Asker<V>>,
}

impl<V> Clone for Reading<'_, V> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<V> Copy for Reading<'_, V> {}

/// What a caller makes of a suspect value.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum OnSuspect {
    /// It takes one rather than wait for a permit.
    Take,
    /// It has had to look again, so it waits, and takes one only if that fails.
    FallBack,
    Refuse,
}

/// What this node can say about a key without the store.
enum Looked<V> {
    Found(Lookup<V>),
    /// The key needs a flight, which is this urgent.
    Missing(Priority),
}

/// A key that needs a flight, and its index in the batch.
struct Miss<'a, K> {
    index: usize,
    key: &'a Named<K>,
    priority: Priority,
}

impl<K: Key, V: Value> Reader<K, V> {
    /// The outer error refuses the whole batch. Otherwise each key has its own answer.
    pub(crate) async fn read(
        &self,
        payer: Payer,
        keys: &[Named<K>],
    ) -> Result<Vec<Answer<V>>, Error> {
        match self.fetcher.loader.computed {
            true => self.read_held(payer, keys).await,
            false => self.read_for(payer, keys, None).await,
        }
    }

    /// As [`read`](Self::read). With an `asker`, that caller computes in place of the origin.
    pub(crate) async fn read_for(
        &self,
        payer: Payer,
        keys: &[Named<K>],
        asker: Option<&Asker<V>>,
    ) -> Result<Vec<Answer<V>>, Error> {
        self.admit(payer, keys.len())?;
        let caller = self.caller(payer);
        for key in keys {
            self.detector.note::<K>(&key.key, fastrand::u64(..), caller.arrived);
        }
        let stored = &self.filter.ask_store(keys, &self.memory.entries).await;
        let span = debug_span!("read", cache = &*self.cache, keys = keys.len());
        let tab = Tab::open(&self.fetcher.request_memory, keys.len());
        let reading = Reading { tab: &tab, asker };
        let answers = self.answer_all(keys, caller, stored, reading).instrument(span).await;
        self.filter.review(keys, &answers, stored);
        let answers = answers.into_iter().map(|answer| self.admission.finish(payer, answer));
        let answers = answers.inspect(|answer| self.count(answer)).collect();
        if keys.len() > 1 { tab.check().map(|()| answers) } else { Ok(answers) }
    }

    /// Reads keys that the feed has named, for a list that has since caught up with the feed.
    ///
    /// These reads are neither charged nor counted. They bypass the gate, hot keys' copies and
    /// suspect values, which may not reflect the changes yet.
    pub(crate) async fn read_changed(&self, keys: &[Named<K>]) -> Vec<Answer<V>> {
        keys.iter().for_each(|key| self.fetcher.distrust_copies(&key.name));
        let suspect = OnSuspect::Refuse;
        let caller =
            Caller { caught_up: true, gated: false, suspect, ..self.caller(Payer::NOBODY) };
        let tab = Tab::open(&self.fetcher.request_memory, keys.len());
        self.answer_all(keys, caller, &FilterAnswers::NONE, Reading { tab: &tab, asker: None })
            .await
    }

    /// Pays the limits for `keys` keys, and counts them as refused if that fails.
    pub(crate) fn admit(&self, payer: Payer, keys: usize) -> Result<(), Error> {
        if !self.admission.applies_to(payer) {
            return Ok(());
        }
        let admitted = self.admission.admit(payer, keys.try_into().unwrap_or(u32::MAX));
        admitted.inspect_err(|refusal| {
            self.counters.add(Count::Refused, keys as u64);
            self.note_refusal(refusal);
        })
    }

    /// The most keys that one query can load.
    pub(crate) fn max_batch(&self) -> usize {
        self.fetcher.loader.max_batch()
    }

    fn caller(&self, payer: Payer) -> Caller {
        Caller {
            payer,
            arrived: self.clock.now(),
            latest_flight: self.memory.flights.latest(),
            caught_up: self.feed.knows_all(),
            trusted_until: Moment::LONG_AGO,
            gated: true,
            suspect: OnSuspect::Take,
        }
    }

    /// Goes on until every key has its answer.
    async fn answer_all(
        &self,
        keys: &[Named<K>],
        mut caller: Caller,
        stored: &FilterAnswers,
        reading: Reading<'_, V>,
    ) -> Vec<Answer<V>> {
        let mut answers: Vec<Option<Answer<V>>> = keys.iter().map(|_| None).collect();
        let mut catch_up =
            !caller.caught_up && keys.iter().any(|key| self.needs_catch_up(key, stored));
        while answers.iter().any(Option::is_none) {
            if catch_up && !caller.caught_up {
                caller.caught_up = self.feed.catch_up().await;
            }
            caller.trusted_until = self.feed.health.trusted_until();
            let mut misses = Vec::new();
            for (index, (key, answer)) in keys.iter().zip(&mut answers).enumerate() {
                if answer.is_none() {
                    match self.look(key, caller, stored, reading.asker) {
                        Looked::Found(found) if keys.len() == 1 => *answer = Some(Ok(found)),
                        Looked::Found(found) => {
                            let paid = reading.tab.charge(self.memory.entries.copy_bytes(&key.key));
                            *answer = Some(paid.map(|()| found));
                        }
                        Looked::Missing(priority) => misses.push(Miss { index, key, priority }),
                    }
                }
            }
            let groups = misses.chunks(self.max_batch());
            let groups: Vec<_> =
                groups.map(|group| self.wait_for(group, caller, reading)).collect();
            let mut groups = stream::iter(groups).buffer_unordered(QUERIES_PER_BATCH);
            while let Some(group) = groups.next().await {
                group.into_iter().for_each(|(index, answer)| answers[index] = Some(answer));
            }
            // A key with no answer yet met a result that may be older than this caller.
            catch_up = true;
            caller.suspect = caller.suspect.max(OnSuspect::FallBack);
        }
        answers.into_iter().flatten().collect()
    }

    /// Whether the answer that this node has for the key may be given only after catching up.
    fn needs_catch_up(&self, key: &Named<K>, stored: &FilterAnswers) -> bool {
        let absent = || match self.memory.entries.get(&key.key) {
            Some(entry) => entry.is_absence(),
            None => self.filter.gate.judge(&key.name, stored) == Verdict::Absent,
        };
        self.policy.needs_catch_up(Kind::Value)
            || (self.filter.rejection_needs_catch_up() && absent())
    }

    /// Asks the local tier, and then the gate.
    fn look(
        &self,
        key: &Named<K>,
        caller: Caller,
        stored: &FilterAnswers,
        asker: Option<&Asker<V>>,
    ) -> Looked<V> {
        let now = self.clock.now();
        if let Some(entry) = self.memory.entries.get(&key.key) {
            let decision = self.decide(&entry, Occasion::Cached(RANDOM), caller, now);
            let instead = (decision == Decision::LoadIfFree && self.fetcher.pacer.is_paused(now))
                .then(|| self.decide(&entry, Occasion::LoadFailed, caller, now));
            if let Some(found) = instead.unwrap_or(decision).answer(&entry, Source::Local, now) {
                self.refresh(|| key.key.clone(), entry.version, decision, asker);
                self.sampler.offer(|| key.key.clone());
                return Looked::Found(found);
            }
            if !entry.is_absence() {
                return Looked::Missing(Priority::Waiting);
            }
        }
        if !caller.gated {
            return Looked::Missing(Priority::Waiting);
        }
        match self.filter.screen(&key.name, stored, caller.caught_up, now) {
            Screened::Rejected => Looked::Found(Lookup::rejected()),
            Screened::Load(priority) => Looked::Missing(priority),
        }
    }

    fn decide(
        &self,
        entry: &Entry<V>,
        occasion: Occasion,
        caller: Caller,
        now: Moment,
    ) -> Decision {
        let Caller { trusted_until, caught_up, .. } = caller;
        let situation = Situation { now, trusted_until, caught_up };
        let mut entry = self.memory.candidate(entry);
        entry.void |= entry.flaw == Some(Flaw::Suspect) && caller.suspect == OnSuspect::Refuse;
        decide(&self.policy, entry, occasion, situation)
    }

    pub(crate) fn count(&self, answer: &Answer<V>) {
        let count = match answer {
            Ok(found) if found.is_stale() => Count::Stale,
            Ok(found) => match found.source() {
                Source::Local => Count::Local,
                Source::Store => Count::Store,
                Source::Origin if found.shared => Count::Shared,
                Source::Origin => Count::Loaded,
                Source::Filter => Count::Rejected,
            },
            Err(refusal) if refusal.is_refusal() => {
                self.note_refusal(refusal);
                Count::Refused
            }
            Err(_) => Count::Failed,
        };
        self.counters.add(count, 1);
    }

    /// A client that is past a limit of its own is no trouble of the cache's.
    fn note_refusal(&self, refusal: &Error) {
        if refusal.kind() == ErrorKind::Overloaded {
            self.fetcher.loader.lane.health().note_refusal(refusal);
        }
    }
}
