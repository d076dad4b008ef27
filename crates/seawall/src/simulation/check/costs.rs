//! What each event cost: the entries that were still right, and had to be loaded again.
//!
//! An entry counts if the store took it, the origin was asked for its key while it would still have
//! been fresh, and its row was neither changed nor named in between. An entry that nobody asks the
//! store for again is not counted, such as one that every node has in its local tier.

use std::collections::BTreeMap;
use std::fmt;

use super::Checker;
use crate::simulation::history::{Kind, Mishap, Span, StoreEvent, Stored};
use crate::simulation::scenario::LATENCY;
use crate::simulation::store::FEED_SHARD;

/// If several could have cost an entry, the first in this order is charged with it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::simulation) enum Cause {
    Eviction,
    Flush,
    Clear,
    FeedShard(StoreEvent),
    OtherShard(StoreEvent),
    SoftClear,
    Tag,
    /// A call to the store went wrong, so a node may have loaded without it.
    Link,
    Gap,
    Crash,
}

#[derive(Debug, Default, Clone, Copy, PartialEq)]
pub(in crate::simulation) struct Cost {
    pub(in crate::simulation) events: u64,
    pub(in crate::simulation) entries: u64,
}

#[derive(Debug, Default)]
pub(in crate::simulation) struct Costs(pub(in crate::simulation) BTreeMap<Cause, Cost>);

/// Something that may cost entries.
struct Event {
    cause: Cause,
    /// When it takes effect on one node or another.
    span: Span,
    /// The one key that it can touch, if it cannot touch all.
    only: Option<u64>,
}

impl Checker<'_> {
    pub(super) fn costs(&self) -> Costs {
        let (events, mut costs) = (self.events(), Costs::default());
        events.iter().for_each(|event| costs.0.entry(event.cause).or_default().events += 1);
        for (at, entry) in self.history.stored.iter().enumerate() {
            let Some(held) = self.cut_short(entry, &self.history.stored[at + 1..]) else {
                continue;
            };
            let touches =
                |it: &&Event| it.span.meets(held) && it.only.is_none_or(|key| key == entry.key);
            if let Some(cause) = events.iter().filter(touches).map(|event| event.cause).min() {
                costs.0.entry(cause).or_default().entries += 1;
            }
        }
        costs
    }

    /// The span from the entry's storing to a load that it should have made needless, if any.
    fn cut_short(&self, entry: &Stored, later: &[Stored]) -> Option<Span> {
        let mut loads = self.history.calls.iter().filter(|call| call.loads.contains(&entry.key));
        let held = entry.at.to(loads.find(|call| entry.at < call.span.start)?.span.start);
        let replaced = later.iter().any(|it| it.key == entry.key && it.at < held.end);
        // A refresh may start in the last 30% of an entry's life.
        let spent = entry.at.ms + entry.fresh_ms * 7 / 10 <= held.end.ms + 2 * LATENCY;
        let changed =
            self.history.rows[entry.key as usize].iter().any(|it| held.meets(it.at.to(it.at)));
        let mut changes = self.history.changes.iter().enumerate();
        let named = changes.any(|(index, change)| {
            let unsettled = || self.unsettled(index, change);
            change.keys.contains(&entry.key)
                && match change.kind {
                    // The write that stored the entry is itself over just after that.
                    Kind::Write if change.span.meets(entry.at.to(entry.at)) => {
                        self.shared(index, change) != Some(change.span.end)
                    }
                    Kind::Write | Kind::Invalidation => unsettled().meets(held),
                    Kind::Tag(_) | Kind::SoftClear(_) | Kind::Clear => false,
                }
        });
        (!replaced && !spent && !changed && !named).then_some(held)
    }

    fn events(&self) -> Vec<Event> {
        let faults = self.history.faults.iter().filter_map(|fault| {
            let until_heard = fault.span.start.to(fault.span.end.plus(self.scenario.max_lag));
            let cause = match fault.what {
                Mishap::Eviction(key) => {
                    return Some(Event {
                        cause: Cause::Eviction,
                        span: fault.span,
                        only: Some(key),
                    });
                }
                Mishap::Flush => Cause::Flush,
                Mishap::Shard(FEED_SHARD, event) => Cause::FeedShard(event),
                Mishap::Shard(_, event) => Cause::OtherShard(event),
                Mishap::Link(..) => Cause::Link,
                Mishap::Gap(_) => Cause::Gap,
                Mishap::Crash(_) => Cause::Crash,
                Mishap::SideLink(..) | Mishap::Barrier | Mishap::ListEviction => return None,
            };
            Some(Event { cause, span: until_heard, only: None })
        });
        let changes = self.history.changes.iter().enumerate().filter_map(|(index, change)| {
            let cause = match change.kind {
                Kind::Clear => Cause::Clear,
                Kind::SoftClear(_) => Cause::SoftClear,
                Kind::Tag(_) => Cause::Tag,
                Kind::Write | Kind::Invalidation => return None,
            };
            Some(Event { cause, span: self.unsettled(index, change), only: None })
        });
        faults.chain(changes).collect()
    }
}

impl Costs {
    pub(in crate::simulation) fn add(&mut self, other: Self) {
        for (cause, cost) in other.0 {
            let sum = self.0.entry(cause).or_default();
            *sum = Cost { events: sum.events + cost.events, entries: sum.entries + cost.entries };
        }
    }
}

impl fmt::Display for Costs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{:<22}{:>10}{:>14}{:>10}", "event", "times", "entries lost", "each")?;
        self.0.iter().try_for_each(|(cause, Cost { events, entries })| {
            let each = *entries as f64 / *events as f64;
            writeln!(f, "{:<22}{events:>10}{entries:>14}{each:>10.2}", format!("{cause:?}"))
        })
    }
}
