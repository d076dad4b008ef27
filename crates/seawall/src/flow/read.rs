//! A read that the hit path could not answer. One key is a batch of one.

use std::sync::Arc;

use futures_util::{StreamExt, stream};
use tracing::{Instrument, debug_span};

use super::Engine;
use super::fetch::Errand;
use crate::clock::Moment;
use crate::defence::flight::{Flight, Progress};
use crate::defence::gate::{Evidence, Verdict};
use crate::defence::layers::Payer;
use crate::defence::limit::Priority;
use crate::entry::Entry;
use crate::key::Named;
use crate::policy::freshness::Freshness;
use crate::stats::Count;
use crate::{Error, ErrorKind, Key, Lookup, Source, Value};

/// How many queries one batch runs at a time, when the origin cannot take it in one.
const QUERIES_PER_BATCH: usize = 8;

pub(crate) type Answer<V> = Result<Lookup<V>, Error>;

/// What a reader knows about the writes that were acknowledged before it arrived.
#[derive(Clone, Copy)]
struct Reader {
    payer: Payer,
    arrived: Moment,
    latest_flight: u64,
    /// All of them have been applied on this node.
    current: bool,
    /// The node's trust in what it holds, from before the reader last looked.
    trusted_until: Moment,
    /// Whether the gate has a say.
    gated: bool,
}

/// A key that needs a flight, and its place in the batch.
struct Miss<'a, K> {
    index: usize,
    key: &'a Named<K>,
    priority: Priority,
}

impl<K: Key, V: Value> Engine<K, V> {
    pub(crate) async fn read(
        self: &Arc<Self>,
        payer: Payer,
        keys: &[Named<K>],
    ) -> Result<Vec<Answer<V>>, Error> {
        self.admit(payer, keys.len())?;
        let reader = self.reader(payer);
        let arrived = reader.arrived;
        keys.iter().for_each(|key| self.heat.note::<K>(&key.key, fastrand::u64(..), arrived));
        let evidence = &self.gather_evidence(keys).await;
        let span = debug_span!("read", cache = self.name, keys = keys.len());
        let answers = self.answer(keys, reader, evidence).instrument(span).await;
        self.review_evidence(keys, &answers, evidence);
        let answers = answers.into_iter().flatten().map(|answer| self.settle(payer, answer));
        Ok(answers.inspect(|answer| self.count(answer)).collect())
    }

    /// Reads keys that the feed has named, for a list that has since caught up with the feed. They
    /// are nobody's reads, and neither the gate nor a copy need have heard of them yet.
    pub(super) async fn read_changed(self: &Arc<Self>, keys: &[Named<K>]) -> Vec<Answer<V>> {
        keys.iter().for_each(|key| self.distrust_copies(&key.name));
        let reader = Reader { current: true, gated: false, ..self.reader(Payer::NOBODY) };
        self.answer(keys, reader, &Evidence::NONE).await.into_iter().flatten().collect()
    }

    fn reader(&self, payer: Payer) -> Reader {
        Reader {
            payer,
            arrived: self.clock.now(),
            latest_flight: self.flights.latest(),
            current: self.alone,
            trusted_until: Moment::LONG_AGO,
            gated: true,
        }
    }

    /// Goes on until every key has its answer.
    async fn answer(
        self: &Arc<Self>,
        keys: &[Named<K>],
        mut reader: Reader,
        evidence: &Evidence,
    ) -> Vec<Option<Answer<V>>> {
        let mut answers: Vec<Option<Answer<V>>> = keys.iter().map(|_| None).collect();
        let mut behind =
            !reader.current && keys.iter().any(|key| self.needs_catch_up(key, evidence));
        while answers.iter().any(Option::is_none) {
            if behind && !reader.current {
                reader.current = self.contact.catch_up().await;
            }
            reader.trusted_until = self.contact.trusted_until();
            let mut misses = Vec::new();
            for (index, (key, answer)) in keys.iter().zip(&mut answers).enumerate() {
                match answer.is_none().then(|| self.look(key, reader, evidence)) {
                    Some(Ok(found)) => *answer = Some(Ok(found)),
                    Some(Err(priority)) => misses.push(Miss { index, key, priority }),
                    None => {}
                }
            }
            let groups = misses.chunks(self.max_batch());
            let flown: Vec<_> = groups.map(|group| self.fly(group, reader)).collect();
            let mut flown = stream::iter(flown).buffer_unordered(QUERIES_PER_BATCH);
            while let Some(group) = flown.next().await {
                group.into_iter().for_each(|(index, answer)| answers[index] = answer);
            }
            // A key that is still open met an answer that may predate this reader.
            behind = true;
        }
        answers
    }

    /// Whether this node's own answer is one that the reader must be current to take.
    fn needs_catch_up(&self, key: &Named<K>, evidence: &Evidence) -> bool {
        let absent = || match self.local.get(&key.key) {
            Some(entry) => entry.is_absence(),
            None => self.gate.judge(&key.name, evidence) == Verdict::Absent,
        };
        self.must_be_current(false) || (self.rejection_must_be_current() && absent())
    }

    /// Asks the local tier and then the gate. Without an answer, says how urgent the load is.
    fn look(
        self: &Arc<Self>,
        key: &Named<K>,
        reader: Reader,
        evidence: &Evidence,
    ) -> Result<Lookup<V>, Priority> {
        let now = self.clock.now();
        if let Some(entry) = self.local.get(&key.key) {
            if let Some(found) = self.serve(&entry, Source::Local, reader, now) {
                if found.is_stale() || self.refresh_is_due(&entry, now) {
                    self.refresh(key.key.clone(), &entry);
                }
                self.sampler.offer(|| key.key.clone());
                return Ok(found);
            }
            if !entry.is_absence() {
                return Err(Priority::Waiting);
            }
        }
        if !reader.gated {
            return Err(Priority::Waiting);
        }
        let heard = reader.current
            || (!self.rejection_must_be_current() && now < self.contact.trusted_until());
        match self.judge(key, evidence) {
            Verdict::Maybe => Err(Priority::Waiting),
            Verdict::Absent if heard && self.gate.should_verify(&key.name, now) => {
                Err(Priority::Spare)
            }
            Verdict::Absent if heard => {
                self.gate.observe_absent(&key.name, evidence);
                Ok(Lookup::rejected())
            }
            Verdict::Absent | Verdict::Doubted => Err(Priority::Doubted),
        }
    }

    /// The entry as an answer, if it is fresh or may be served while a refresh runs.
    fn serve(
        &self,
        entry: &Entry<V>,
        source: Source,
        reader: Reader,
        now: Moment,
    ) -> Option<Lookup<V>> {
        if self.must_be_current(entry.is_absence()) && !reader.current {
            return None;
        }
        let life = self.life_within(reader.trusted_until, entry);
        match life.at(now, self.settings.stale_while_revalidate) {
            Freshness::Fresh => Some(Lookup::fresh(entry.clone(), source, now)),
            Freshness::Stale if !entry.is_absence() => {
                Some(Lookup::stale(entry.clone(), source, life.fresh_until, now))
            }
            _ => None,
        }
    }

    /// Joins the keys' flights, and starts those that are missing as one errand.
    async fn fly(
        self: &Arc<Self>,
        misses: &[Miss<'_, K>],
        reader: Reader,
    ) -> Vec<(usize, Option<Answer<V>>)> {
        let mut errands = Vec::new();
        let mut board = |&Miss { key, priority, .. }: &Miss<'_, K>| {
            self.check_open()?;
            let seat = self.flights.join(&key.name);
            let (flight, pilot) = seat.ok_or_else(|| self.budget.refusal())?;
            let own = pilot.is_some();
            errands.extend(pilot.map(|pilot| Errand {
                key: key.clone(),
                pilot,
                priority,
                payer: reader.payer,
                replace: None,
            }));
            Ok((flight, own))
        };
        let flights: Vec<Result<_, Error>> = misses.iter().map(&mut board).collect();
        if !errands.is_empty() {
            self.spawn(self.clone().fetch(errands));
        }
        let mut answers = Vec::with_capacity(misses.len());
        for (miss, flight) in misses.iter().zip(flights) {
            let answer = match flight {
                Ok((flight, own)) => {
                    let progress = flight.progress.until(|p| self.follow(&flight, p, reader));
                    let mut answer = progress.await;
                    answer.iter_mut().flatten().for_each(|found| found.shared = !own);
                    answer.filter(|answer| own || !is_throttled(answer))
                }
                Err(refusal) => Some(Err(refusal)),
            };
            // A rejection that could not be verified stands, unless the row was seen to be there.
            let answer = answer.map(|answer| match answer {
                Err(error)
                    if miss.priority == Priority::Spare && error.kind() != ErrorKind::TooLarge =>
                {
                    Ok(Lookup::rejected())
                }
                answer => answer,
            });
            answers.push((miss.index, answer));
        }
        answers
    }

    /// What a flight's progress means to a reader: `None` to wait on, `Some(None)` to look again.
    fn follow(
        &self,
        flight: &Flight<V>,
        progress: &Progress<V>,
        reader: Reader,
    ) -> Option<Option<Answer<V>>> {
        let now = self.clock.now();
        match progress {
            Progress::Aloft(old) => {
                let (entry, source) = old.as_ref()?;
                self.serve(entry, *source, reader, now).map(|found| Some(Ok(found)))
            }
            Progress::Landed(entry, source) => {
                let first_hand = *source == Source::Origin && flight.number > reader.latest_flight;
                if !first_hand && self.is_void(entry) {
                    return Some(None);
                }
                let reader = Reader { current: reader.current || first_hand, ..reader };
                Some(self.accept(entry.clone(), *source, reader, now).map(Ok))
            }
            Progress::Failed(error, old) => {
                let stale =
                    old.as_ref().and_then(|(old, source)| self.fall_back(old, *source, now));
                Some(Some(stale.ok_or_else(|| error.clone())))
            }
            Progress::Withdrawn => Some(None),
        }
    }

    /// A flight may have set out before a write that this node has not heard of yet.
    fn accept(
        &self,
        entry: Entry<V>,
        source: Source,
        reader: Reader,
        now: Moment,
    ) -> Option<Lookup<V>> {
        let fresh_until = self.life_within(reader.trusted_until, &entry).fresh_until;
        if !reader.current && self.must_be_current(entry.is_absence()) {
            None
        } else if reader.current || reader.arrived < fresh_until {
            Some(Lookup::fresh(entry, source, now))
        } else {
            (!entry.is_absence()).then(|| Lookup::stale(entry, source, fresh_until, now))
        }
    }

    fn fall_back(&self, old: &Entry<V>, source: Source, now: Moment) -> Option<Lookup<V>> {
        let life = self.life(old);
        let usable = life.at(now, self.settings.stale_if_error) != Freshness::Expired;
        (usable && !self.must_be_current(false))
            .then(|| Lookup::stale(old.clone(), source, life.fresh_until, now))
    }

    fn count(&self, answer: &Answer<V>) {
        let count = match answer {
            Ok(found) if found.is_stale() => Count::Stale,
            Ok(found) => match found.source() {
                Source::Local => Count::Local,
                Source::Store => Count::Store,
                Source::Origin if found.shared => Count::Shared,
                Source::Origin => Count::Loaded,
                Source::Filter => Count::Rejected,
            },
            Err(error) if error.is_refusal() => Count::Refused,
            Err(_) => Count::Failed,
        };
        self.counters.add(count, 1);
    }
}

/// That is about the client who started the flight. Those who joined it try for themselves.
fn is_throttled<V>(answer: &Answer<V>) -> bool {
    answer.as_ref().is_err_and(|error| error.kind() == ErrorKind::Throttled)
}
