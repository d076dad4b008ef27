//! The order of steps for a ranked list. [`crate::lists::store`] says why it stays right.
//!
//! ```text
//! page    get the window -> read its rows through the cache -> check that they agree with it
//! window  local tier -> join the span's flight
//! fetch   look at the sorted set -> sync it if it is behind -> load it if it lacks the span
//! sync    ask the feed what changed -> read those rows through the cache -> place them
//! load    join the group's flight -> lease -> take a checkpoint -> permit -> query -> fill
//! ```

mod fetch;
mod load;
mod page;
mod sync;
mod window;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use self::load::Filled;
use self::window::Window;
use super::AnyListOrigin;
use super::member::Member;
use super::revision::ChangeCounter;
use super::store::{ListSpec, ListStore, ListStores, Span};
use crate::budget::{Lane, Owner};
use crate::entry::codec::Lifetimes;
use crate::feed::Feed;
use crate::health::Troubles;
use crate::key::{Name, Named};
use crate::limits::meter::Meter;
use crate::local::Local;
use crate::read::Reader;
use crate::read::decide::ServePolicy;
use crate::read::failures::Failures;
use crate::read::flight::Flights;
use crate::read::lease::Leases;
use crate::read::pacer::Pacer;
use crate::tasks::Tasks;
use crate::write::outbox::Outbox;
use crate::{Budget, Error, Key, ListStats, OriginError, Score, Value};

/// What a list needs of the cache whose rows it ranks.
pub(crate) struct ListHandles<K, V> {
    pub(crate) rows: Arc<Reader<K, V>>,
    pub(crate) stores: Arc<dyn ListStores>,
    pub(crate) policy: ServePolicy,
    pub(crate) pacer: Arc<Pacer>,
    pub(crate) lifetimes: Lifetimes,
    pub(crate) leases: Leases,
    /// The budget's tokens that one query takes.
    pub(crate) cost: u32,
    pub(crate) local_memory: u64,
    pub(crate) budget: Budget,
    pub(crate) meter: Meter,
    pub(crate) feed: Arc<Feed>,
    pub(crate) outbox: Arc<Outbox>,
    pub(crate) changes: Arc<ChangeCounter>,
    pub(crate) tasks: Tasks,
}

/// One list on one node.
pub(crate) struct Ranking<K, V> {
    pub(crate) cache: Arc<ListHandles<K, V>>,
    pub(crate) spec: ListSpec,
    origin: Box<dyn AnyListOrigin<K, V>>,
    store: Arc<dyn ListStore>,
    /// On the list's own keys, for the loads of groups and of pages beyond `keep`.
    leases: Leases,
    lane: Lane,
    /// By the names of the spans whose queries failed.
    failures: Failures,
    local: Local<String, Window<K, V>>,
    flights: Arc<Flights<Window<K, V>>>,
    fills: Arc<Flights<Filled>>,
    /// Held for a round of [`sync`](Self::sync). It holds the outcome of the last round.
    syncing: tokio::sync::Mutex<Result<(), Error>>,
    rounds: AtomicU64,
    /// The last group to be loaded afresh had no rows, so the next may not exist either.
    last_group_was_empty: AtomicBool,
    reads: AtomicU64,
    local_hits: AtomicU64,
    queries: AtomicU64,
    query_micros: AtomicU64,
    refused: AtomicU64,
    failed: AtomicU64,
}

impl<K: Key, V: Value> Ranking<K, V> {
    pub(crate) fn new(
        cache: Arc<ListHandles<K, V>>,
        origin: Box<dyn AnyListOrigin<K, V>>,
        spec: ListSpec,
    ) -> Self {
        let store = cache.stores.open(&spec);
        Self {
            leases: cache.leases.on(store.keys()),
            store,
            lane: Lane::open(&cache.budget, Owner::List, &spec.name, None),
            failures: Failures::default(),
            local: Local::new(cache.local_memory / 8, Arc::default(), None),
            flights: Flights::new(),
            fills: Flights::new(),
            syncing: tokio::sync::Mutex::new(Ok(())),
            rounds: AtomicU64::new(0),
            last_group_was_empty: AtomicBool::new(false),
            reads: AtomicU64::new(0),
            local_hits: AtomicU64::new(0),
            queries: AtomicU64::new(0),
            query_micros: AtomicU64::new(0),
            refused: AtomicU64::new(0),
            failed: AtomicU64::new(0),
            cache,
            spec,
            origin,
        }
    }

    pub(crate) fn stats(&self) -> ListStats {
        let [reads, local_hits, queries] =
            [&self.reads, &self.local_hits, &self.queries].map(|count| count.load(Relaxed));
        let Troubles { failing, refusing, breaker_open } = self.lane.troubles();
        let [refused, failed] = [&self.refused, &self.failed].map(|count| count.load(Relaxed));
        let query_seconds = self.query_micros.load(Relaxed) as f64 / 1e6;
        ListStats {
            reads,
            local_hits,
            refused,
            failed,
            queries,
            query_seconds,
            failing,
            refusing,
            breaker_open,
        }
    }

    /// The place that a caller's cursor names.
    pub(crate) fn cursor(&self, cursor: &str) -> Option<Member> {
        let (key, score) = read(&Member::from_cursor(cursor)?)?;
        self.member(&key, &score).ok()
    }

    fn member(&self, key: &Named<K>, score: &Score) -> Result<Member, Error> {
        Member::new(score, self.spec.ascending, &self.origin.tie_break(&key.key), &key.name)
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
