//! A window is a span's keys and scores, without the rows. It is what the local tier keeps.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};

use super::fetch::WindowRequest;
use super::{ListHandles, Ranking};
use crate::clock::Moment;
use crate::entry::{Entry, Kind};
use crate::key::Named;
use crate::limits::Payer;
use crate::lists::revision::Revision;
use crate::lists::store::Span;
use crate::read::decide::{Candidate, Decision, Occasion, RANDOM, Situation, decide};
use crate::read::flight::{Flight, Progress, Waited};
use crate::safeguard::Safeguard;
use crate::{Error, Key, Lookup, Score, Source, Value};

/// For this share of `max_lag`, a window outlives other nodes' changes. However fast they write, a
/// popular page then costs the store a bounded number of looks.
const GRACE: u32 = 20;

pub(super) struct Window<K, V> {
    pub(super) keys: Vec<Named<K>>,
    pub(super) scores: Vec<Score>,
    pub(super) next: Option<String>,
    /// It shows every change that this counts, and every one acknowledged before `started`.
    pub(super) revision: Revision,
    pub(super) started: Moment,
    /// The next deadline of a write. If its writer crashed, no event will tell of that row.
    pub(super) due: Moment,
    /// It is from the sorted set, so a row that disagrees with it can be placed anew.
    pub(super) repairable: AtomicBool,
    pub(super) agreed: OnceLock<Vec<Weak<V>>>,
}

pub(super) type Kept<K, V> = Entry<Window<K, V>>;

/// How things stood when a reader looked for its window.
#[derive(Clone, Copy)]
struct Arrival {
    at: Moment,
    /// It is read before the revision. Trust that is renewed later may come with news of a change, which
    /// neither the local window nor the flight of that revision shows.
    trusted_until: Moment,
}

/// An empty window is served by the rules for an absence.
fn kind_of<K, V>(kept: &Kept<K, V>) -> Kind {
    let empty = kept.value.as_ref().is_none_or(|window| window.keys.is_empty());
    if empty { Kind::Absence } else { Kind::Value }
}

impl<K: Key, V: Value> Ranking<K, V> {
    /// Gets the span's window from the local tier, or else through a flight. `name` is the span's.
    pub(super) async fn window(
        self: &Arc<Self>,
        payer: Payer,
        span: &Span,
        name: &str,
    ) -> Result<Lookup<Window<K, V>>, Error> {
        let ListHandles { policy, feed, meter, changes, .. } = &*self.cache;
        let (mut latest_flight, mut caught_up) = (self.flights.latest(), feed.knows_all());
        let mut awaits_barrier = feed.has_barriers;
        let is_empty = || self.local.get(name).is_some_and(|it| kind_of(&it) == Kind::Absence);
        let mut catch_up = policy.needs_catch_up(Kind::Value)
            || (policy.needs_catch_up(Kind::Absence) && is_empty());
        loop {
            if catch_up && !caught_up {
                caught_up = feed.catch_up().await;
                if std::mem::take(&mut awaits_barrier) {
                    latest_flight = self.flights.latest();
                }
            }
            let (trusted_until, revision) = (feed.health.trusted_until(), changes.current());
            if let Some(kept) = self.kept(name, revision) {
                let now = feed.clock.now();
                let situation = Situation { now, trusted_until, caught_up };
                let decision = self.decide_and_refresh(span, &kept, situation);
                if let Some(found) = decision.answer(&kept, Source::Local, now) {
                    self.local_hits.fetch_add(1, Relaxed);
                    return Ok(found);
                }
            }
            meter.check_miss(payer)?;
            let arrival = Arrival { at: feed.clock.now(), trusted_until };
            let flight = self.join(span, revision, None)?;
            // A flight that started after the reader arrived, and after its barrier, asks the store or
            // the origin anew. The window that it shows from the local tier meanwhile is no newer.
            let up_to_date = |progress: &Progress<_>| match progress {
                Progress::Pending(Some((_, Source::Local)))
                    if Safeguard::KeptPageNeedsCatchUp.holds() =>
                {
                    caught_up
                }
                _ => caught_up || (!awaits_barrier && flight.number > latest_flight),
            };
            let waited =
                flight.progress.until(|it| self.on_progress(span, it, arrival, up_to_date(it)));
            match waited.await {
                Waited::Answer(Ok(found)) if found.source() == Source::Origin => {
                    return meter.charge_miss(payer).map(|()| found);
                }
                Waited::Answer(answer) => return answer,
                // The flight may have started before a write that this node has not heard of yet.
                Waited::LookAgain => catch_up = true,
            }
        }
    }

    /// The local window, unless a change may have outdated it.
    pub(super) fn kept(&self, name: &str, revision: Revision) -> Option<Kept<K, V>> {
        let (kept, now) = (self.local.get(name)?, self.cache.feed.clock.now());
        let window = kept.value.as_ref()?;
        let in_grace = now < window.started + self.cache.feed.max_lag / GRACE
            && !self.cache.policy.needs_catch_up(kind_of(&kept));
        let unchanged = window.revision.own == revision.own
            && (window.revision.heard == revision.heard || in_grace);
        (unchanged && now < window.due).then_some(kept)
    }

    /// Joins the span's flight or starts it. The revision is part of the flight's name, so after a
    /// change new readers get a new flight, and earlier flights are left to their own readers.
    fn join(
        self: &Arc<Self>,
        span: &Span,
        revision: Revision,
        replace: Option<u64>,
    ) -> Result<Arc<Flight<Window<K, V>>>, Error> {
        self.cache.tasks.check_open()?;
        let name = format!("{} {} {}", revision.own, revision.heard, span.name());
        let joined = self.flights.join(&name.into()).ok_or_else(|| self.lane.refusal())?;
        if let Some(guard) = joined.guard {
            let (started, latest_fill) = (self.cache.feed.clock.now(), self.fills.latest());
            let request =
                WindowRequest { span: span.clone(), revision, started, latest_fill, replace };
            self.cache.tasks.spawn_work(self.clone().fetch(request, guard));
        }
        Ok(joined.flight)
    }

    /// What a flight's progress means to a reader. `None` means to go on waiting.
    fn on_progress(
        self: &Arc<Self>,
        span: &Span,
        progress: &Progress<Window<K, V>>,
        arrival: Arrival,
        caught_up: bool,
    ) -> Option<Waited<Window<K, V>>> {
        let now = self.cache.feed.clock.now();
        let present =
            Situation { now, trusted_until: self.cache.feed.health.trusted_until(), caught_up };
        let readers = match Safeguard::ListReaderKeepsItsTrust.holds() {
            true => Situation { trusted_until: arrival.trusted_until, ..present },
            false => present,
        };
        Some(match progress {
            Progress::Pending(old) => {
                let (old, source) = old.as_ref()?;
                let decision = self.decide_and_refresh(span, old, readers);
                Waited::Answer(Ok(decision.answer(old, *source, now)?))
            }
            Progress::Done(kept, source) => {
                // A node that is out of touch may have missed a change, and joined a flight from before it.
                let joined = Occasion::Joined { arrived: arrival.at };
                let is_recent = self.decide(kept, joined, readers) == Decision::Serve
                    || !Safeguard::OldWindowIsPassedOver.holds();
                let decision = match self.decide_and_refresh(span, kept, present) {
                    stale @ (Decision::ServeStale { .. } | Decision::ServeUnchecked { .. }) => {
                        stale
                    }
                    _ if !is_recent => Decision::CatchUp,
                    // The window was only just made, so loading it again would do no better.
                    Decision::Load => Decision::Serve,
                    decision => decision,
                };
                Waited::found_or_look_again(decision.answer(kept, *source, now))
            }
            Progress::Failed(error, old) => {
                let stale = old.as_ref().and_then(|(old, source)| {
                    self.decide(old, Occasion::LoadFailed, present).answer(old, *source, now)
                });
                Waited::Answer(stale.ok_or_else(|| error.clone()))
            }
            Progress::Declined(_) | Progress::Discarded(_) | Progress::Withdrawn => {
                Waited::LookAgain
            }
        })
    }

    fn decide_and_refresh(
        self: &Arc<Self>,
        span: &Span,
        kept: &Kept<K, V>,
        situation: Situation,
    ) -> Decision {
        let decision = self.decide(kept, Occasion::Cached(RANDOM), situation);
        if self.cache.pacer.refresh(decision, situation.now).is_some() {
            // If the refresh is refused, the next reader tries again.
            let _ = self.join(span, self.cache.changes.current(), Some(kept.version));
        }
        decision
    }

    fn decide(&self, kept: &Kept<K, V>, occasion: Occasion, situation: Situation) -> Decision {
        decide(&self.cache.policy, Candidate::new(kept, kind_of(kept)), occasion, situation)
    }
}
