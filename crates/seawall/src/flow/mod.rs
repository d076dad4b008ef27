//! The order of steps. Nothing else in the library knows it.
//!
//! ```text
//! read    admit the caller -> local tier -> gate -> join the key's flight
//! fetch   look locally again -> ask the store once: an entry, another's lease, or ours
//! load    take a permit -> query -> fill with the lease -> keep locally unless fenced
//! write   begin -> commit -> end
//! ```

mod admit;
mod apply;
mod ask_gate;
mod audit;
mod explain;
mod fetch;
mod hit;
mod hot;
mod invalidate;
mod list;
mod load;
mod probe;
mod read;
mod tags;
mod write;

use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::Instrument;

pub(crate) use self::list::Ranking;
use self::tags::ChooseTags;
use crate::clock::{Clock, Moment};
use crate::defence::audit::Sampler;
use crate::defence::backlog::Backlog;
use crate::defence::contact::Contact;
use crate::defence::copies::Copies;
use crate::defence::echo::Echoes;
use crate::defence::flight::Flights;
use crate::defence::gate::Gate;
use crate::defence::heat::Heat;
use crate::defence::layers::Layers;
use crate::defence::local::Local;
use crate::defence::revision::Revision;
use crate::defence::tags::Tags;
use crate::entry::Entry;
use crate::origin::AnyOrigin;
use crate::policy::freshness::Life;
use crate::settings::Settings;
use crate::stats::{Count, Counters};
use crate::store::Backend;
use crate::{Budget, Consistency, ContactStats, Error, ErrorKind, Key, Stats, Value};

type ChooseTtl<K, V> = Box<dyn Fn(&K, &V) -> Option<Duration> + Send + Sync>;

/// What the user's code says of each value.
pub(crate) struct Choices<K, V> {
    pub(crate) ttl: Option<ChooseTtl<K, V>>,
    pub(crate) tags: Option<ChooseTags<K, V>>,
    /// Whether two values are the same, for the audit.
    pub(crate) same: Option<fn(&V, &V) -> bool>,
}

/// One cache on one node.
pub(crate) struct Engine<K, V> {
    pub(crate) name: String,
    /// Tells this node's events in the feed from the others'.
    pub(crate) node: u64,
    pub(crate) settings: Settings,
    pub(crate) clock: Clock,
    pub(crate) origin: Box<dyn AnyOrigin<K, V>>,
    pub(crate) budget: Budget,
    pub(crate) layers: Layers,
    pub(crate) store: Arc<dyn Backend>,
    pub(crate) contact: Contact,
    pub(crate) gate: Gate,
    pub(crate) backlog: Backlog,
    pub(crate) echoes: Echoes,
    pub(crate) copies: Copies,
    pub(crate) revision: Revision,
    pub(crate) tags: Tags,
    pub(crate) sampler: Sampler<K>,
    pub(crate) choices: Choices<K, V>,
    /// Cancelled when the cache is shut down or its last handle is dropped.
    pub(crate) closed: CancellationToken,
    /// Flights and writes, which a shutdown waits for.
    pub(crate) work: TaskTracker,
    /// Tasks that have a last word for the store once the cache is closed.
    pub(crate) farewells: TaskTracker,
    pub(crate) runtime: Handle,
    alone: bool,
    heat: Arc<Heat<K>>,
    local: Arc<Local<K, V>>,
    flights: Arc<Flights<V>>,
    counters: Counters,
}

impl<K: Key, V: Value> Engine<K, V> {
    pub(crate) fn new(
        name: String,
        settings: Settings,
        choices: Choices<K, V>,
        origin: Box<dyn AnyOrigin<K, V>>,
        budget: Budget,
        layers: Layers,
        store: Arc<dyn Backend>,
    ) -> Self {
        let alone = !store.is_shared();
        let listable = origin.keys().is_some();
        let vouch = settings.follower.as_ref().map(|it| it.enrol(&name, settings.max_lag));
        let heat = Arc::new(Heat::new(&settings.hot_keys));
        let hot = heat.clone();
        let hot_among = Arc::new(move |key: &K| hot.hot_among(key));
        Self {
            name,
            node: fastrand::u64(..),
            clock: Clock::new(),
            contact: Contact::new(alone),
            gate: Gate::new(&settings.filter, listable, vouch),
            backlog: Backlog::default(),
            revision: Revision::default(),
            echoes: Echoes::new(settings.replica_lag),
            closed: CancellationToken::new(),
            work: TaskTracker::new(),
            farewells: TaskTracker::new(),
            local: Arc::new(Local::new(settings.local_memory, settings.max_value, hot_among)),
            copies: Copies::new(settings.max_lag),
            heat,
            flights: Flights::new(),
            counters: Counters::default(),
            runtime: Handle::current(),
            alone,
            choices,
            tags: Tags::default(),
            sampler: Sampler::new(),
            settings,
            origin,
            budget,
            layers,
            store,
        }
    }

    pub(crate) fn stats(&self) -> Stats {
        let in_touch = self.contact.epoch(self.clock.now()).is_some();
        let (unshared_keys, unshared_clear) = self.backlog.size();
        let unshared_keys = unshared_keys + self.tags.owed_count();
        let error = self.contact.failure.lock().clone();
        let contact = ContactStats { in_touch, error, unshared_keys, unshared_clear };
        self.counters.snapshot(
            self.local.size(),
            self.gate.stats(in_touch),
            contact,
            self.hot_keys(),
        )
    }

    pub(crate) fn mismatches(&self) -> u64 {
        self.counters.sum(Count::Mismatches)
    }

    /// Runs `task` to its end, whatever becomes of the caller.
    fn spawn<T>(&self, task: T) -> tokio::task::JoinHandle<T::Output>
    where
        T: Future<Output: Send> + Send + 'static,
    {
        self.work.spawn_on(task.in_current_span(), &self.runtime)
    }

    fn check_open(&self) -> Result<(), Error> {
        if self.work.is_closed() {
            return Err(Error::new(
                ErrorKind::Closed,
                format!("cache {:?} is shut down", self.name),
            ));
        }
        Ok(())
    }

    /// An entry's life as this node can vouch for it: silence from the feed makes it stale.
    fn life(&self, entry: &Entry<V>) -> Life {
        self.life_within(self.contact.trusted_until(), entry)
    }

    /// For a trust that was read before the entry was found. Any later one may have come with the
    /// very event that dropped it.
    #[inline]
    fn life_within(&self, trusted_until: Moment, entry: &Entry<V>) -> Life {
        if self.is_void(entry) {
            return Life::OVER;
        }
        let limit = if entry.stored { trusted_until } else { Moment::NEVER };
        entry.life.fresh_at_most_until(limit)
    }

    /// Whether this kind of answer must reflect every write acknowledged before the read began.
    #[inline]
    fn must_be_current(&self, absence: bool) -> bool {
        !self.alone
            && match self.settings.consistency {
                Consistency::Local => false,
                Consistency::Safe => absence,
                Consistency::Strict => true,
            }
    }
}

/// Few enough calls to the store that each meets its deadline.
const CALLS_AT_ONCE: usize = 256;

/// Runs a batch's calls to the store together.
async fn together<F: Future>(calls: impl IntoIterator<Item = F>) -> Vec<F::Output> {
    stream::iter(calls.into_iter().collect::<Vec<_>>()).buffered(CALLS_AT_ONCE).collect().await
}
