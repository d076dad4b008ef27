//! Joining the flights of a batch's misses, and what each flight's progress means to the reader.

use std::sync::Arc;

use futures_util::future::select_all;

use super::{Answer, Caller, Miss, OnSuspect, Reading};
use crate::budget::Priority;
use crate::computed::{Asker, Obstacle};
use crate::entry::Entry;
use crate::error::Scope;
use crate::key::Named;
use crate::limits::Payer;
use crate::read::Reader;
use crate::read::decide::Occasion;
use crate::read::fetch::{Behind, LoadRequest};
use crate::read::flight::{Flight, FlightGuard, Joined, NotJoined, Progress, Waited};
use crate::request_memory::Tab;
use crate::{Error, ErrorKind, Key, Lookup, Source, Value};

/// Who started a flight.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Start {
    ByCaller,
    ByAnother,
}

impl<K: Key> Miss<'_, K> {
    fn request<V>(
        &self,
        guard: FlightGuard<V>,
        caller: Caller,
        Reading { tab, asker }: Reading<'_, V>,
    ) -> LoadRequest<K, V> {
        LoadRequest {
            key: self.key.clone(),
            guard,
            priority: self.priority,
            payer: caller.payer,
            asker: asker.cloned(),
            replace: None,
            waited_behind: Behind::Nobody,
            takes_suspect: caller.suspect == OnSuspect::Take,
            tab: tab.clone(),
            room: 0,
        }
    }
}

impl<K: Key, V: Value> Reader<K, V> {
    /// Joins the keys' flights and waits for them. A key that must be looked up again is left out of
    /// the result.
    pub(super) async fn wait_for(
        &self,
        misses: &[Miss<'_, K>],
        caller: Caller,
        reading: Reading<'_, V>,
    ) -> Vec<(usize, Answer<V>)> {
        let bytes: u64 = misses.iter().map(|miss| Tab::for_flight(&miss.key.name)).sum();
        let overhead =
            reading.tab.reserve_with_overhead(bytes, self.fetcher.overhead_of(misses.len())).await;
        let may_start = overhead.clone().and_then(|_| self.fetcher.tasks.check_open());
        let (since, mut flights) = (self.memory.flights.latest(), Vec::with_capacity(misses.len()));
        let mut unjoined: Vec<_> = misses.iter().collect();
        while !unjoined.is_empty() {
            let (mut requests, mut ahead) = (Vec::new(), Vec::new());
            unjoined.retain(|&miss| {
                let joined = may_start
                    .clone()
                    .map(|()| self.memory.flights.join_since(&miss.key.name, since));
                flights.push((
                    miss,
                    match joined {
                        Ok(Ok(Joined { flight, guard: None })) => Ok((flight, Start::ByAnother)),
                        Ok(Ok(Joined { flight, guard: Some(guard) })) => {
                            requests.push(miss.request(guard, caller, reading));
                            Ok((flight, Start::ByCaller))
                        }
                        Ok(Err(NotJoined::Behind(fenced))) => {
                            ahead = fenced;
                            return true;
                        }
                        Ok(Err(NotJoined::Full)) => Err(self.fetcher.loader.lane.refusal()),
                        Err(refusal) => Err(refusal),
                    },
                ));
                false
            });
            self.fetcher.start(requests, overhead.clone().ok());
            if !ahead.is_empty() {
                reading.asker.iter().for_each(|asker| asker.waits_for(Obstacle::AnotherCaller));
                select_all(ahead.iter().map(|flight| Box::pin(flight.ended()))).await;
            }
        }
        let mut answers = Vec::with_capacity(misses.len());
        for (miss, flight) in flights {
            let waited = match flight {
                Ok((flight, start)) => self.wait(flight, start, caller, reading.asker).await,
                Err(closed) if closed.kind() == ErrorKind::Closed => Waited::Answer(Err(closed)),
                Err(refusal) => Waited::Answer(self.old_value(miss.key, caller).ok_or(refusal)),
            };
            match waited {
                // The load was only to verify a rejection, so the rejection stands. A row that is
                // too large is the exception, since it has been seen to exist.
                Waited::Answer(Err(error))
                    if miss.priority == Priority::Spare && error.kind() != ErrorKind::TooLarge =>
                {
                    answers.push((miss.index, Ok(Lookup::rejected())));
                }
                Waited::Answer(answer) => answers.push((miss.index, answer)),
                Waited::LookAgain => {}
            }
        }
        answers
    }

    /// What a reader who could start no flight may fall back on.
    fn old_value(&self, key: &Named<K>, caller: Caller) -> Option<Lookup<V>> {
        let (entry, now) = (self.memory.entries.get(&key.key)?, self.clock.now());
        self.decide(&entry, Occasion::LoadFailed, caller, now).answer(&entry, Source::Local, now)
    }

    async fn wait(
        &self,
        flight: Arc<Flight<V>>,
        start: Start,
        caller: Caller,
        asker: Option<&Asker<V>>,
    ) -> Waited<V> {
        let joiner = asker.filter(|_| start == Start::ByAnother);
        let waited = flight.progress.until(|progress| {
            let waited = self.on_progress(&flight, progress, caller);
            if let Some(joiner) = joiner.filter(|_| waited.is_none() && flight.is_held_up()) {
                joiner.waits_for(Obstacle::AnotherCaller);
            }
            waited
        });
        // A nested computation needs no permit, so the want of one is not its concern.
        let is_nested = asker.is_some_and(Asker::is_nested);
        let is_starters =
            |error: &Error| error.scope() == Scope::Caller || (is_nested && error.is_refusal());
        match (waited.await, start) {
            (Waited::Answer(Ok(mut found)), Start::ByAnother) => {
                found.shared = true;
                Waited::Answer(Ok(found))
            }
            // The limit is that of the client who started the flight. Others try for themselves.
            (Waited::Answer(Err(error)), Start::ByAnother) if is_starters(&error) => {
                Waited::LookAgain
            }
            (waited, _) => waited,
        }
    }

    /// The answer of a flight that has ended, for the caller who made its computation.
    pub(crate) fn answer_of_own(&self, flight: &Flight<V>) -> Answer<V> {
        let caller = Caller { latest_flight: 0, ..self.caller(Payer::NOBODY) };
        match flight.progress.look(|progress| self.on_progress(flight, progress, caller)) {
            Some(Waited::Answer(answer)) => answer,
            _ => Err(self.fetcher.loader.lane.refusal()),
        }
    }

    /// What a flight's progress means to the caller. `None` means to go on waiting.
    fn on_progress(
        &self,
        flight: &Flight<V>,
        progress: &Progress<V>,
        caller: Caller,
    ) -> Option<Waited<V>> {
        let now = self.clock.now();
        let answer = |entry: &Entry<V>, source, occasion, caller| {
            self.decide(entry, occasion, caller, now).answer(entry, source, now)
        };
        let fall_back = |old: &Option<(Entry<V>, Source)>| {
            // A flight that was fenced offers no old value, so the latest trust applies.
            let caller = Caller { trusted_until: self.feed.health.trusted_until(), ..caller };
            let (old, source) = old.as_ref()?;
            answer(old, *source, Occasion::LoadFailed, caller)
        };
        Some(match progress {
            Progress::Pending(old) => {
                let (old, source) = old.as_ref()?;
                Waited::Answer(Ok(answer(old, *source, Occasion::Cached(None), caller)?))
            }
            Progress::Done(entry, source) => {
                let occasion =
                    match *source == Source::Origin && flight.number > caller.latest_flight {
                        true => Occasion::Queried,
                        false => Occasion::Joined { arrived: caller.arrived },
                    };
                Waited::found_or_look_again(answer(entry, *source, occasion, caller))
            }
            Progress::Discarded(entry) if flight.number > caller.latest_flight => {
                Waited::found_or_look_again(answer(
                    entry,
                    Source::Origin,
                    Occasion::Queried,
                    caller,
                ))
            }
            Progress::Failed(error, old) => {
                Waited::Answer(fall_back(old).ok_or_else(|| error.clone()))
            }
            Progress::Declined(old) => Waited::found_or_look_again(fall_back(old)),
            Progress::Discarded(_) | Progress::Withdrawn => Waited::LookAgain,
        })
    }
}
