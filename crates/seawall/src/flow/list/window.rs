//! A window is a span's keys and scores, without the rows. It is what the local tier keeps.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};

use super::Ranking;
use super::fetch::Errand;
use crate::clock::Moment;
use crate::defence::flight::{Flight, Progress};
use crate::defence::layers::Payer;
use crate::defence::revision::Stamp;
use crate::entry::Entry;
use crate::key::Named;
use crate::policy::early_refresh;
use crate::policy::freshness::{Freshness, Life};
use crate::store::list::Span;
use crate::{Error, Key, Lookup, Score, Source, Value};

/// For this share of `max_lag`, a window outlives other nodes' changes. However fast they write, a
/// popular page then costs the store a bounded number of looks.
const GRACE: u32 = 20;

pub(super) struct Window<K, V> {
    pub(super) keys: Vec<Named<K>>,
    pub(super) scores: Vec<Score>,
    pub(super) next: Option<String>,
    /// It shows every change that this counts, and every one acknowledged before `started`.
    pub(super) stamp: Stamp,
    pub(super) started: Moment,
    /// The next deadline of a write. If its writer crashed, no event will tell of that row.
    pub(super) due: Moment,
    /// It is from the sorted set, so a row that disagrees with it can be placed anew.
    pub(super) mendable: AtomicBool,
    pub(super) agreed: OnceLock<Vec<Weak<V>>>,
}

pub(super) type Kept<K, V> = Entry<Window<K, V>>;
type Found<K, V> = Lookup<Window<K, V>>;

/// An empty window is an absence in all but form.
fn is_empty<K, V>(kept: &Kept<K, V>) -> bool {
    kept.value.as_ref().is_none_or(|window| window.keys.is_empty())
}

impl<K: Key, V: Value> Ranking<K, V> {
    pub(super) async fn window(
        self: &Arc<Self>,
        payer: Payer,
        span: &Span,
        name: &str,
    ) -> Result<Found<K, V>, Error> {
        let engine = &self.engine;
        let (latest_flight, mut current) = (self.flights.latest(), engine.alone);
        let mut behind = engine.must_be_current(false)
            || (engine.must_be_current(true) && self.local.get(name).is_some_and(|w| is_empty(&w)));
        loop {
            if behind && !current {
                current = engine.contact.catch_up().await;
            }
            let may_take = |kept: &Kept<K, V>| current || !engine.must_be_current(is_empty(kept));
            let stamp = engine.revision.stamp();
            let kept = self.kept(name, stamp).filter(may_take);
            if let Some(found) = kept.and_then(|kept| self.serve(span, &kept, Source::Local)) {
                self.local_hits.fetch_add(1, Relaxed);
                return Ok(found);
            }
            engine.layers.check_miss(payer)?;
            let flight = self.fly(span, stamp, None)?;
            let may_take = |kept: &Kept<K, V>| flight.number > latest_flight || may_take(kept);
            let answer = flight.progress.until(|p| self.follow(span, p, may_take)).await;
            if matches!(&answer, Some(Ok(found)) if found.source() == Source::Origin) {
                engine.layers.charge_miss(payer)?;
            }
            if let Some(answer) = answer {
                return answer;
            }
            // The flight may have set out before a write that this node has not heard of yet.
            behind = true;
        }
    }

    /// The local window, unless a change may have outdated it.
    pub(super) fn kept(&self, name: &str, stamp: Stamp) -> Option<Kept<K, V>> {
        let (kept, now) = (self.local.get(name)?, self.engine.clock.now());
        let window = kept.value.as_ref()?;
        let in_grace = now < window.started + self.engine.settings.max_lag / GRACE
            && !self.engine.must_be_current(is_empty(&kept));
        let unchanged =
            window.stamp.own == stamp.own && (window.stamp.heard == stamp.heard || in_grace);
        (unchanged && now < window.due).then_some(kept)
    }

    /// The window as an answer, if it is fresh or may be served while a refresh runs.
    fn serve(
        self: &Arc<Self>,
        span: &Span,
        kept: &Kept<K, V>,
        source: Source,
    ) -> Option<Found<K, V>> {
        let (settings, life, now) =
            (&self.engine.settings, self.life(kept), self.engine.clock.now());
        let found = match life.at(now, settings.stale_while_revalidate) {
            Freshness::Fresh => Lookup::fresh(kept.clone(), source, now),
            Freshness::Stale if !is_empty(kept) => {
                Lookup::stale(kept.clone(), source, life.fresh_until, now)
            }
            _ => return None,
        };
        let (beta, draw) = (settings.early_refresh, fastrand::f64());
        let early = early_refresh::is_near(&kept.life, now)
            && !is_empty(kept)
            && early_refresh::is_due(&kept.life, now, kept.load_time(), beta, draw);
        if found.is_stale() || early {
            // A refusal leaves it to the next reader.
            let _ = self.fly(span, self.engine.revision.stamp(), Some(kept.version));
        }
        Some(found)
    }

    /// Joins the span's flight or starts it. A change leaves earlier flights to their own readers.
    fn fly(
        self: &Arc<Self>,
        span: &Span,
        stamp: Stamp,
        replace: Option<u64>,
    ) -> Result<Arc<Flight<Window<K, V>>>, Error> {
        self.engine.check_open()?;
        let name = format!("{} {} {}", stamp.own, stamp.heard, span.name());
        let seat = self.flights.join(&name.into());
        let (flight, pilot) = seat.ok_or_else(|| self.engine.budget.refusal())?;
        if let Some(pilot) = pilot {
            let (started, latest_fill) = (self.engine.clock.now(), self.fills.latest());
            let errand = Errand { span: span.clone(), stamp, started, latest_fill, replace };
            self.engine.spawn(self.clone().fetch(errand, pilot));
        }
        Ok(flight)
    }

    /// What a flight's progress means to a reader: `None` to wait on, `Some(None)` to look again.
    fn follow(
        self: &Arc<Self>,
        span: &Span,
        progress: &Progress<Window<K, V>>,
        may_take: impl Fn(&Kept<K, V>) -> bool,
    ) -> Option<Option<Result<Found<K, V>, Error>>> {
        let now = self.engine.clock.now();
        match progress {
            Progress::Aloft(old) => {
                let (kept, source) = old.as_ref().filter(|(kept, _)| may_take(kept))?;
                self.serve(span, kept, *source).map(|found| Some(Ok(found)))
            }
            Progress::Landed(kept, source) => Some(may_take(kept).then(|| {
                let just_made = || Lookup::fresh(kept.clone(), *source, now);
                Ok(self.serve(span, kept, *source).unwrap_or_else(just_made))
            })),
            Progress::Failed(error, old) => {
                let stale = old.as_ref().and_then(|(kept, source)| {
                    let (life, window) = (self.life(kept), self.engine.settings.stale_if_error);
                    let usable = life.at(now, window) != Freshness::Expired && !is_empty(kept);
                    (usable && !self.engine.must_be_current(false))
                        .then(|| Lookup::stale(kept.clone(), *source, life.fresh_until, now))
                });
                Some(Some(stale.ok_or_else(|| error.clone())))
            }
            Progress::Withdrawn => Some(None),
        }
    }

    /// Silence from the feed makes a window stale, as it does a row.
    fn life(&self, kept: &Kept<K, V>) -> Life {
        let limit = if kept.stored { self.engine.contact.trusted_until() } else { Moment::NEVER };
        kept.life.fresh_at_most_until(limit)
    }
}
