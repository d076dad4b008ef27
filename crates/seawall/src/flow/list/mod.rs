//! The order of steps for a ranked list. Why it stays right is told in [`crate::store::list`].
//!
//! ```text
//! page    get the window -> read its rows through the cache -> see that they agree with it
//! window  local tier -> join the span's flight
//! fetch   look at the sorted set -> settle it if it is behind -> top it up if it lacks the span
//! settle  ask the feed what changed -> read those rows through the cache -> place them
//! top up  join the group's flight -> lease -> take a mark -> permit -> query -> fill
//! ```

mod fetch;
mod load;
mod page;
mod settle;
mod window;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use self::load::Filled;
use self::window::Window;
use super::Engine;
use crate::defence::flight::Flights;
use crate::defence::local::Local;
use crate::key::{Name, Named};
use crate::list::AnyListOrigin;
use crate::member::Member;
use crate::store::list::{ListStore, Shape, Span};
use crate::{Error, Key, ListStats, OriginError, Score, Value};

/// What the largest page of short keys weighs.
const LARGE_WINDOW: u64 = 2 << 20;

/// One list on one node.
pub(crate) struct Ranking<K, V> {
    pub(crate) engine: Arc<Engine<K, V>>,
    pub(crate) shape: Shape,
    origin: Box<dyn AnyListOrigin<K, V>>,
    store: Arc<dyn ListStore>,
    local: Local<String, Window<K, V>>,
    flights: Arc<Flights<Window<K, V>>>,
    fills: Arc<Flights<Filled>>,
    /// Held for a round of settling, with the outcome of the last.
    settling: tokio::sync::Mutex<Result<(), Error>>,
    rounds: AtomicU64,
    /// The last group to be loaded afresh had no rows, so the next may not exist either.
    doubting: AtomicBool,
    reads: AtomicU64,
    local_hits: AtomicU64,
    queries: AtomicU64,
}

impl<K: Key, V: Value> Ranking<K, V> {
    pub(crate) fn new(
        engine: Arc<Engine<K, V>>,
        origin: Box<dyn AnyListOrigin<K, V>>,
        shape: Shape,
    ) -> Self {
        Self {
            store: engine.store.list(&shape),
            local: Local::new(engine.settings.local_memory / 8, LARGE_WINDOW, Arc::new(|_| None)),
            flights: Flights::new(),
            fills: Flights::new(),
            settling: tokio::sync::Mutex::new(Ok(())),
            rounds: AtomicU64::new(0),
            doubting: AtomicBool::new(false),
            reads: AtomicU64::new(0),
            local_hits: AtomicU64::new(0),
            queries: AtomicU64::new(0),
            engine,
            shape,
            origin,
        }
    }

    pub(crate) fn stats(&self) -> ListStats {
        let [reads, local_hits, queries] =
            [&self.reads, &self.local_hits, &self.queries].map(|count| count.load(Relaxed));
        ListStats { reads, local_hits, queries }
    }

    /// The place that a caller's cursor names.
    pub(crate) fn cursor(&self, cursor: &str) -> Option<Member> {
        let (key, score) = read(&Member::from_cursor(cursor)?)?;
        self.member(&key, &score).ok()
    }

    fn member(&self, key: &Named<K>, score: &Score) -> Result<Member, Error> {
        Member::new(score, self.shape.ascending, &self.origin.tie_break(&key.key), &key.name)
    }

    /// The row's group and score. A group that no reader could name is none.
    fn place(&self, row: &V) -> Result<Option<(Name, Score)>, Error> {
        let place = self.origin.place(row).map_err(OriginError::into_error);
        let place = place.map_err(Error::without_outcome)?;
        Ok(place.filter(|(group, _)| Span::can_name(group)).map(|(group, at)| (group.into(), at)))
    }
}

fn read<K: Key>(member: &Member) -> Option<(Named<K>, Score)> {
    let (name, score) = member.read()?;
    Some((Named::new(K::parse(name).ok()?).ok()?, score))
}
