//! The one answer to "may this entry be served?", for rows and for the pages of lists.
//!
//! [`decide`] reads no clock and no shared state. Its caller supplies the time and the source of
//! the random draw, so a table can test every case.

#[cfg(test)]
mod tests;

use std::time::Duration;

use super::early_refresh;
use crate::clock::Moment;
use crate::entry::life::{Freshness, Life};
use crate::entry::{Entry, Kind};
use crate::settings::Settings;
use crate::soft_clears::Flaw;
use crate::{Consistency, Lookup, Source};

/// The settings that the decision depends on.
#[derive(Debug, Clone, Copy)]
pub(crate) struct ServePolicy {
    /// The node hears of every change as it happens.
    knows_all: bool,
    pub(crate) consistency: Consistency,
    stale_while_revalidate: Duration,
    stale_if_error: Duration,
    early_refresh: f64,
}

/// The facts about an entry that the decision depends on.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Candidate {
    pub(crate) kind: Kind,
    pub(crate) life: Life,
    /// The store took the entry, so the feed will say if it changes.
    pub(crate) stored: bool,
    /// It is known to be wrong.
    pub(crate) void: bool,
    pub(crate) flaw: Option<Flaw>,
    pub(crate) load_micros: u32,
}

/// What the node and its reader know at the moment of the decision.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Situation {
    pub(crate) now: Moment,
    /// When a stored entry goes stale for lack of word from the feed.
    ///
    /// To answer a reader from the local tier, read this before looking the entry up. Otherwise a
    /// read of the feed could drop the entry and extend the trust in between, and the dropped entry
    /// would be served as fresh.
    pub(crate) trusted_until: Moment,
    /// Every write that was acknowledged before the reader arrived has been applied on this node.
    /// With barriers, so has every commit.
    pub(crate) caught_up: bool,
}

/// Gives a random number from `0..1`. It is `None` where no early refresh may start.
pub(crate) type Draw = Option<fn() -> f64>;

/// The thread's own generator, which the simulation seeds.
pub(crate) const RANDOM: Draw = Some(fastrand::f64);

/// A draw that starts a refresh whenever any could.
pub(crate) const HIGHEST: Draw = Some(|| 1.0 - f64::EPSILON / 2.0);

/// How the caller came by the entry.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Occasion {
    /// It was in the local tier, or a flight that is replacing it showed it to its readers.
    Cached(Draw),
    /// The store has just given it as fresh.
    Fetched(Draw),
    /// It comes from a query that began after the reader arrived.
    Queried,
    /// It is the result of a flight, and may be older than the reader, who `arrived` at this time.
    Joined { arrived: Moment },
    /// It is what a flight that failed was meant to replace.
    LoadFailed,
    /// Nobody is reading it. The question is only what state it is in.
    Inspected,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Decision {
    Serve,
    /// It is fresh, but near enough to its end to be replaced in the background.
    ServeAndRefresh,
    /// Serve it marked as stale, and replace it unless a flight is already doing so.
    ServeStale {
        since: Moment,
    },
    /// It is fresh, but of an old shape. Replace it if a permit is spare.
    ServeOutdated,
    /// It is within its TTL, and stale only because the store is away. Serve it marked as stale, and
    /// seldom replace it.
    ServeUnchecked {
        since: Moment,
    },
    /// It is suspect. Load another if a permit is free at once, and otherwise serve it as stale.
    LoadIfFree,
    /// It may be older than a write that the reader must see. Read the feed, and look again.
    CatchUp,
    /// It will not do, and the reader needs another.
    Load,
}

#[inline(always)]
pub(crate) fn decide(
    policy: &ServePolicy,
    entry: Candidate,
    occasion: Occasion,
    Situation { now, trusted_until, caught_up }: Situation,
) -> Decision {
    let life =
        entry.life.fresh_at_most_until(if entry.stored { trusted_until } else { Moment::NEVER });
    let stale = Decision::ServeStale { since: life.fresh_until };
    let (is_value, is_suspect) = (entry.kind == Kind::Value, entry.flaw == Some(Flaw::Suspect));
    let unchecked = Decision::ServeUnchecked { since: life.fresh_until };
    let is_unchecked = || is_value && now >= trusted_until && policy.outlasts_silence(&entry, now);
    match occasion {
        // Whatever has happened since, the answer was true during the read.
        Occasion::Queried => Decision::Serve,
        _ if entry.void || entry.flaw.is_some_and(|flaw| policy.voids(flaw, entry.kind)) => {
            Decision::Load
        }
        Occasion::Cached(_) | Occasion::Joined { .. }
            if !caught_up && policy.needs_catch_up(entry.kind) =>
        {
            Decision::CatchUp
        }
        Occasion::Cached(draw) => match life.at(now, policy.stale_while_revalidate) {
            Freshness::Fresh => policy.serve_fresh(&entry, now, draw),
            _ if is_unchecked() => unchecked,
            _ if is_suspect => match life.at(now, policy.stale_if_error) {
                Freshness::Expired => Decision::Load,
                _ => Decision::LoadIfFree,
            },
            Freshness::Stale if is_value => stale,
            _ => Decision::Load,
        },
        Occasion::Fetched(draw) => policy.serve_fresh(&entry, now, draw),
        Occasion::Joined { .. } if is_suspect => Decision::Load,
        Occasion::Joined { arrived } if caught_up || arrived < life.fresh_until => Decision::Serve,
        Occasion::Joined { .. } if is_value => stale,
        Occasion::Joined { .. } => Decision::CatchUp,
        Occasion::LoadFailed => match life.at(now, policy.stale_if_error) {
            Freshness::Expired => Decision::Load,
            _ if is_value && !policy.needs_catch_up(Kind::Value) => stale,
            _ => Decision::Load,
        },
        Occasion::Inspected => {
            match life.at(now, policy.stale_while_revalidate.max(policy.stale_if_error)) {
                Freshness::Fresh if is_suspect => Decision::ServeStale { since: now },
                Freshness::Fresh => policy.serve_fresh(&entry, now, None),
                _ if is_unchecked() => unchecked,
                Freshness::Stale if is_value => stale,
                _ => Decision::Load,
            }
        }
    }
}

impl ServePolicy {
    pub(crate) fn new(settings: &Settings, knows_all: bool) -> Self {
        Self {
            knows_all,
            consistency: settings.consistency,
            stale_while_revalidate: settings.stale_while_revalidate,
            stale_if_error: settings.stale_if_error,
            early_refresh: settings.early_refresh,
        }
    }

    /// The policy for hits that take no lease. In a computed cache those may be sessions or locks,
    /// which are read from the store unless the cache is content with `Local`.
    pub(crate) fn for_plain_hits(self, settings: &Settings, alone: bool) -> Self {
        match settings.computed && self.consistency == Consistency::Safe {
            true => Self { consistency: Consistency::Strict, knows_all: alone, ..self },
            false => self,
        }
    }

    /// Whether this kind of answer must reflect every write acknowledged before the read began.
    #[inline]
    pub(crate) fn needs_catch_up(&self, kind: Kind) -> bool {
        !self.knows_all
            && match self.consistency {
                Consistency::Local => false,
                Consistency::Safe => kind == Kind::Absence,
                Consistency::Strict => true,
            }
    }

    /// Whether [`decide`] would say [`Serve`](Decision::Serve) of a cached value, whatever it drew. This
    /// takes a few comparisons, and is true of most hits.
    #[inline(always)]
    pub(crate) fn plainly_serves(&self, entry: &Candidate, situation: Situation) -> bool {
        entry.kind == Kind::Value
            && !entry.void
            && entry.flaw.is_none()
            && !self.needs_catch_up(Kind::Value)
            && situation.now < situation.trusted_until.min(entry.life.fresh_until)
            && !early_refresh::is_near(&entry.life, situation.now)
    }

    /// Whether an entry with this flaw is of no use even as a fallback.
    fn voids(&self, flaw: Flaw, kind: Kind) -> bool {
        match (flaw, kind) {
            (Flaw::Outdated, Kind::Absence) => false,
            (Flaw::Suspect, Kind::Absence) => true,
            (Flaw::Suspect, Kind::Value) if self.stale_if_error.is_zero() => true,
            (_, Kind::Value) => self.consistency == Consistency::Strict,
        }
    }

    /// Whether a value is within its TTL, in a cache that serves stale values without asking first.
    fn outlasts_silence(&self, entry: &Candidate, now: Moment) -> bool {
        let Life { fresh_until, keep_until, .. } = entry.life;
        // An entry that the store did not take has had its freshness cut short, but not its life.
        let kept_stale = self.stale_while_revalidate.max(self.stale_if_error);
        let unexpired =
            if entry.stored { now < fresh_until } else { now + kept_stale < keep_until };
        unexpired && !self.stale_while_revalidate.is_zero()
    }

    /// Makes a draw only for a value near the end of its life, so most hits make none.
    #[inline(always)]
    fn serve_fresh(&self, entry: &Candidate, now: Moment, draw: Draw) -> Decision {
        match (entry.flaw, entry.kind) {
            (Some(Flaw::Suspect), _) => return Decision::LoadIfFree,
            (Some(Flaw::Outdated), Kind::Value) => return Decision::ServeOutdated,
            _ => {}
        }
        let due = early_refresh::is_near(&entry.life, now)
            && entry.kind == Kind::Value
            && draw.is_some_and(|draw| {
                let load_time = Duration::from_micros(entry.load_micros.into());
                early_refresh::is_due(&entry.life, now, load_time, self.early_refresh, draw())
            });
        if due { Decision::ServeAndRefresh } else { Decision::Serve }
    }
}

impl Candidate {
    /// For an entry that is not known to be wrong.
    #[inline(always)]
    pub(crate) fn new<V>(entry: &Entry<V>, kind: Kind) -> Self {
        let Entry { life, stored, load_micros, .. } = *entry;
        Self { kind, life, stored, void: false, flaw: None, load_micros }
    }
}

impl Decision {
    /// The reader's answer, if the decision is to serve the entry.
    pub(crate) fn answer<V>(
        self,
        entry: &Entry<V>,
        source: Source,
        now: Moment,
    ) -> Option<Lookup<V>> {
        match self {
            Self::Serve | Self::ServeAndRefresh | Self::ServeOutdated => {
                Some(Lookup::fresh(entry.clone(), source, now))
            }
            Self::ServeStale { since } | Self::ServeUnchecked { since } => {
                Some(Lookup::stale(entry.clone(), source, since, now))
            }
            Self::CatchUp | Self::LoadIfFree | Self::Load => None,
        }
    }
}
