//! Builds the parts of one cache on one node, and hands each the handles that it needs.
//!
//! This is the only place that sees all of them. No part is given [`Parts`], so a part's own fields
//! list everything that it can reach.

use std::io::{self, Read, Write};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio_util::sync::DropGuard;

use crate::audit::Auditor;
use crate::audit::sampler::Sampler;
use crate::backend::Backend;
use crate::budget::{Lane, Owner};
use crate::clock::Clock;
use crate::computed::Editor;
use crate::entry::Kind;
use crate::entry::codec::{ChooseTags, ChooseTtl, Codec, Lifetimes, Weigh};
use crate::feed::Feed;
use crate::feed::listeners::Listeners;
use crate::feed::tail::Tail;
use crate::filter::check::FilterCheck;
use crate::filter::gate::Gate;
use crate::filter::upkeep::FilterUpkeep;
use crate::hot_keys::detector::HotKeyDetector;
use crate::hot_keys::spread::Spreader;
use crate::hot_keys::tracker::CopyTracker;
use crate::key::Name;
use crate::limits::admission::Admission;
use crate::lists::ranking::ListHandles;
use crate::lists::revision::ChangeCounter;
use crate::local::memory::Memory;
use crate::losses::Losses;
use crate::origin::AnyOrigin;
use crate::packed::Packing;
use crate::read::Reader;
use crate::read::decide::ServePolicy;
use crate::read::fetch::Fetcher;
use crate::read::lease::Leases;
use crate::read::load::Loader;
use crate::read::pacer::Pacer;
use crate::replace::{Estate, Successor};
use crate::settings::Settings;
use crate::soft_clears::Flaw;
use crate::stats::Counters;
use crate::tasks::Tasks;
use crate::upkeep::Upkeep;
use crate::write::invalidate::{Invalidator, PAGES_AT_ONCE};
use crate::write::outbox::Outbox;
use crate::write::transaction::Writer;
use crate::{Budget, Consistency, ContactStats, Error, Key, RequestMemory, Stats, Value};

/// What the builder has gathered and checked.
pub(crate) struct Setup<K, V> {
    pub(crate) name: Name,
    pub(crate) settings: Settings,
    pub(crate) callbacks: Callbacks<K, V>,
    pub(crate) origin: Arc<dyn AnyOrigin<K, V>>,
    pub(crate) budget: Budget,
    pub(crate) request_memory: RequestMemory,
    pub(crate) admission: Admission,
    pub(crate) backend: Backend,
}

/// The user's own functions of a value.
pub(crate) struct Callbacks<K, V> {
    pub(crate) ttl: Option<ChooseTtl<K, V>>,
    pub(crate) tags: Option<ChooseTags<K, V>>,
    pub(crate) weigh: Option<Weigh<K, V>>,
    /// Whether two values are the same, for the audit.
    pub(crate) same: Option<fn(&V, &V) -> bool>,
    pub(crate) packing: Option<Packing<V>>,
}

/// What the methods of a [`Cache`](crate::Cache) call. Dropping it stops the background tasks.
pub(crate) struct Parts<K, V> {
    pub(crate) reader: Arc<Reader<K, V>>,
    pub(crate) writer: Arc<Writer<K, V>>,
    pub(crate) invalidator: Arc<Invalidator<K, V>>,
    pub(crate) editor: Arc<Editor<K, V>>,
    pub(crate) lists: Arc<ListHandles<K, V>>,
    pub(crate) gate: Arc<Gate>,
    feed: Arc<Feed>,
    memory: Arc<Memory<K, V>>,
    outbox: Arc<Outbox>,
    spreader: Arc<Spreader<K>>,
    counters: Arc<Counters>,
    losses: Arc<Losses>,
    tasks: Tasks,
    write_deadline: Duration,
    estate: Estate<K, V>,
    _stop_on_drop: DropGuard,
}

impl<K: Key, V: Value> Parts<K, V> {
    /// Starts no task. That is left to the [`Upkeep`].
    fn new(setup: Setup<K, V>, kept: Option<&Estate<K, V>>) -> (Self, Upkeep<K, V>) {
        let Setup { name, settings, callbacks, origin, budget, request_memory, admission, backend } =
            setup;
        let backend = kept.map_or(backend, |it| it.backend.clone());
        let (alone, uses_tags) = (!backend.is_shared, callbacks.tags.is_some());
        let lane = Lane::open(&budget, Owner::Cache, &name, settings.concurrency);
        let tasks = Tasks::new(name.clone(), lane.health().clone());
        let (lifetimes, meter) = (Lifetimes::new(&settings), admission.meter.clone());

        // The state that several parts share.
        let clock = kept.map_or_else(Clock::new, |it| it.clock);
        let hot = kept.map_or_else(Arc::default, |it| it.hot.clone());
        let feed = Arc::new(Feed::new(&name, backend.feed.clone(), alone, clock, &settings));
        let policy = ServePolicy::new(&settings, feed.knows_all());
        let listable = origin.keys().is_some();
        let gate = kept.and_then(|it| it.gate_for(&settings.filter, listable));
        let gate =
            gate.unwrap_or_else(|| Arc::new(Gate::new(name.clone(), &settings.filter, listable)));
        let follower = settings.follower.as_ref().map(|it| it.register(&name, settings.max_lag));
        gate.set_grounds(settings.filter.trust, follower);
        let memory = kept.map(|it| it.memory.clone());
        let memory = memory
            .unwrap_or_else(|| Arc::new(Memory::new(&settings, hot.clone(), callbacks.packing)));
        let detector =
            Arc::new(HotKeyDetector::new(&settings.hot_keys, clock, hot.clone(), memory.clone()));
        memory.entries.resize(settings.local_memory);
        let changes = kept.map_or_else(Arc::<ChangeCounter>::default, |it| it.changes.clone());
        let estate = Estate {
            settings: settings.clone(),
            backend: backend.clone(),
            clock,
            memory: memory.clone(),
            hot: hot.clone(),
            changes: changes.clone(),
            gate: gate.clone(),
        };
        let outbox = Arc::new(Outbox::new(settings.replica_lag));
        let copies = Arc::new(CopyTracker::new(settings.max_lag));
        let counters = Arc::new(Counters::default());
        let pacer = Arc::new(Pacer::default());
        let leases = Leases::new(backend.keys.clone(), settings.lease, &budget);
        let codec = Arc::new(Codec {
            lifetimes,
            in_force_since: (!settings.computed).then(|| clock.now()),
            max_value: settings.max_value,
            choose_ttl: callbacks.ttl,
            choose_tags: callbacks.tags,
            weigh: callbacks.weigh,
            tags_void_absences: settings.tags_void_absences,
        });

        // The feed.
        let listeners = Arc::new(Listeners {
            copies: copies.clone(),
            memory: memory.clone(),
            changes: changes.clone(),
            gate: gate.clone(),
            feed: feed.clone(),
            tasks: tasks.clone(),
            cache: name.clone(),
            losses: backend.losses.clone(),
            tag_store: backend.tags.filter(|_| uses_tags),
        });

        // Reading.
        let filter = Arc::new(FilterCheck {
            gate: gate.clone(),
            remote_store: backend.filter.clone().filter(|_| !settings.filter.mirror),
            absence_needs_catch_up: policy.needs_catch_up(Kind::Absence),
            may_reject_at_once: gate.is_enabled()
                && !settings.computed
                && !policy.needs_catch_up(Kind::Absence),
            feed: feed.clone(),
            outbox: outbox.clone(),
            meter: meter.clone(),
            tasks: tasks.clone(),
        });
        let spreads = settings.hot_keys.copies && settings.consistency != Consistency::Strict;
        let spreader = Arc::new(Spreader {
            hot: hot.clone(),
            tracker: copies,
            store: backend.copies.filter(|_| spreads),
            feed: feed.clone(),
            meter: meter.clone(),
            tasks: tasks.clone(),
        });
        let loader = Arc::new(Loader {
            cache: name.clone(),
            origin: origin.clone(),
            computed: settings.computed,
            compute_timeout: settings.compute_timeout,
            lane: lane.clone(),
            cost: settings.cost,
            max_lag: settings.max_lag,
            clock,
            meter: meter.clone(),
            leases: leases.clone(),
            codec: codec.clone(),
            memory: memory.clone(),
            filter: filter.clone(),
            pacer: pacer.clone(),
            counters: counters.clone(),
            feed: feed.clone(),
            outbox: outbox.clone(),
            tasks: tasks.clone(),
        });
        let fetcher = Arc::new(Fetcher {
            policy,
            feed: feed.clone(),
            memory: memory.clone(),
            outbox: outbox.clone(),
            meter: meter.clone(),
            spreader: spreader.clone(),
            leases: leases.clone(),
            codec: codec.clone(),
            loader,
            request_memory,
            pacer: pacer.clone(),
            counters: counters.clone(),
            tasks: tasks.clone(),
        });
        let reader = Arc::new(Reader {
            cache: name.clone(),
            clock,
            policy,
            hit_policy: policy.for_plain_hits(&settings, alone),
            admission,
            detector: detector.clone(),
            sampler: Sampler::new(),
            counters: Counters::default(),
            memory: memory.clone(),
            feed: feed.clone(),
            filter,
            fetcher,
        });
        let lists = Arc::new(ListHandles {
            rows: reader.clone(),
            stores: backend.lists,
            policy,
            pacer,
            lifetimes,
            leases,
            cost: settings.cost,
            local_memory: settings.local_memory,
            budget: budget.clone(),
            meter: meter.clone(),
            feed: feed.clone(),
            outbox: outbox.clone(),
            changes,
            tasks: tasks.clone(),
        });

        // Writing.
        let invalidator = Arc::new(Invalidator {
            cache: name.clone(),
            uses_tags,
            pages: Semaphore::new(PAGES_AT_ONCE),
            keys: backend.keys.clone(),
            feed: feed.clone(),
            listeners: listeners.clone(),
            outbox: outbox.clone(),
            tasks: tasks.clone(),
            counters: counters.clone(),
        });
        let writer = Arc::new(Writer {
            cache: name.clone(),
            origin: origin.clone(),
            lane: lane.clone(),
            meter,
            codec,
            keys: backend.keys,
            feed: feed.clone(),
            listeners: listeners.clone(),
            outbox: outbox.clone(),
            invalidator: invalidator.clone(),
            tasks: tasks.clone(),
            counters: counters.clone(),
        });

        let upkeep = Upkeep {
            detector: settings.hot_keys.detect.then_some(detector),
            repair: backend.repair,
            tail: (!alone).then(|| Tail::new(name.clone(), feed.clone(), listeners, uses_tags)),
            invalidator: invalidator.clone(),
            budget: budget.clone(),
            budget_store: backend.budget,
            auditor: callbacks.same.filter(|_| settings.audit_rate > 0.0).map(|same| Auditor {
                per_second: settings.audit_rate,
                same,
                cost: settings.cost,
                max_lag: settings.max_lag,
                origin: origin.clone(),
                lane: lane.clone(),
                reader: reader.clone(),
                invalidator: invalidator.clone(),
                counters: counters.clone(),
            }),
            filter: gate.is_enabled().then(|| FilterUpkeep {
                cache: name,
                options: settings.filter,
                gate: gate.clone(),
                store: backend.filter,
                feed: feed.clone(),
                origin,
                lane: lane.clone(),
            }),
        };
        let parts = Self {
            _stop_on_drop: tasks.stop_on_drop(),
            write_deadline: budget.write_deadline(),
            editor: Arc::new(Editor::new(reader.clone(), invalidator.clone())),
            reader,
            writer,
            invalidator,
            lists,
            gate,
            feed,
            memory,
            outbox,
            spreader,
            counters,
            losses: backend.losses,
            tasks,
            estate,
        };
        (parts, upkeep)
    }

    pub(crate) async fn start(
        setup: Setup<K, V>,
        saved: Option<Box<dyn Read + Send + Sync>>,
        old: Option<&Self>,
    ) -> Result<Self, Error> {
        let beside = old.filter(|old| old.feed.alone && !setup.backend.is_shared);
        let kept = beside.map(|old| &old.estate).filter(|estate| estate.suits(&setup.settings));
        let (parts, upkeep) = Self::new(setup, kept);
        // This comes before the filter's scan, which could otherwise miss a row.
        if let Some(old) = beside {
            parts.succeed(old);
        }
        if let Some(old) = old {
            parts.counters.carry_over([&old.counters, &old.reader.counters]);
            parts.losses.carry_over(&old.losses);
        }
        if let Some(saved) = saved {
            parts.restore(saved).await?;
        }
        upkeep.start(&parts.tasks).await.map(|()| parts)
    }

    /// Makes this cache the old one's heir.
    fn succeed(&self, old: &Self) {
        let shares_memory = Arc::ptr_eq(&self.memory, &old.memory);
        let mut heir = old.feed.heir.lock();
        *heir = Some(Arc::new(Successor {
            invalidator: self.invalidator.clone(),
            shares_memory,
            shares_gate: Arc::ptr_eq(&self.gate, &old.gate),
        }));
        if shares_memory {
            self.feed.health.enter(old.feed.health.last_epoch());
        }
        drop(heir);
        if shares_memory && self.writer.codec.lifetimes.are_shorter(old.writer.codec.lifetimes) {
            let (memory, codec) = (self.memory.clone(), self.writer.codec.clone());
            let (tasks, loads_end) = (self.tasks.clone(), old.write_deadline);
            let shorten = move || memory.shorten_lives(&codec);
            match self.memory.entries.is_large() {
                true => tasks.spawn_blocking(shorten.clone()),
                false => shorten(),
            }
            // The old cache's last loads still draw its own TTL.
            self.tasks.spawn_background(async move {
                tokio::time::sleep(loads_end).await;
                tasks.spawn_blocking(shorten);
            });
        }
    }

    /// Waits until nothing that was begun through this cache still needs it.
    pub(crate) async fn idle(&self) {
        while !(self.tasks.is_idle() && self.outbox.delayed.is_empty() && self.has_shared_all())
            && self.tasks.check_open().is_ok()
        {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }

    fn has_shared_all(&self) -> bool {
        let unshared = self.outbox.size();
        unshared.keys_and_tags == 0 && !unshared.clear
    }

    async fn restore(&self, saved: Box<dyn Read + Send + Sync>) -> Result<(), Error> {
        let (memory, codec, clock) =
            (self.memory.clone(), self.writer.codec.clone(), self.feed.clock);
        let restored =
            tokio::task::spawn_blocking(move || memory.restore(&codec, clock.now(), saved));
        if let Err(error) = restored.await.map_err(io::Error::other).flatten() {
            tracing::warn!(cache = %self.reader.cache, "the saved values are ignored: {error}");
            self.memory.forget_all(&self.tasks);
        }
        self.invalidator.share_soft_clear(Flaw::Suspect).await
    }

    pub(crate) fn save(&self, out: impl Write) -> io::Result<u64> {
        match self.tasks.check_open() {
            Ok(()) => Err(io::Error::other("the cache must be shut down before it is saved")),
            Err(_) => self.memory.save(self.feed.clock.now(), out),
        }
    }

    /// Lets loads and writes end, gives the store a last chance to hear what is in the outbox, and
    /// then stops the background tasks.
    pub(crate) async fn shutdown(&self) {
        self.tasks.finish_work(self.write_deadline).await;
        self.invalidator.flush().await;
        self.tasks.stop().await;
    }

    pub(crate) fn stats(&self) -> Stats {
        let (in_touch, unshared) = (self.feed.epoch().is_some(), self.outbox.size());
        let contact = ContactStats {
            in_touch,
            error: self.feed.health.failure(),
            unshared_keys: unshared.keys_and_tags,
            unshared_clear: unshared.clear,
        };
        let mut hot_keys = self.reader.detector.list(self.feed.clock.now());
        self.spreader.count_copies(&mut hot_keys);
        let sum = |count| self.reader.counters.sum(count) + self.counters.sum(count);
        let (size, filter) = (self.memory.entries.size(), self.gate.stats(in_touch));
        Stats::new(
            sum,
            size,
            filter,
            contact,
            hot_keys,
            self.losses.counts(),
            self.writer.lane.troubles(),
        )
    }
}
