//! The first half of a flight: find the entry somewhere, or win the right to load it.

use std::ops::ControlFlow;
use std::sync::Arc;

use futures_util::{FutureExt, StreamExt, stream};
use tokio::time::{Instant, sleep_until};
use tracing::{Instrument, debug_span};

use super::decide::{Decision, Occasion, RANDOM, ServePolicy, Situation, decide};
use super::failures::{Attempt, Failed};
use super::flight::{FlightGuard, Joined};
use super::lease::{Asked, Leases};
use super::load::{Load, Loader, leases_of};
use super::pacer::Pacer;
use crate::budget::Priority;
use crate::clock::Moment;
use crate::computed::{Asker, Obstacle};
use crate::entry::Entry;
use crate::entry::codec::{Asking, Codec};
use crate::feed::{Epoch, Feed};
use crate::hot_keys::spread::{CopyRead, Spreader};
use crate::key::Named;
use crate::limits::Payer;
use crate::limits::meter::Meter;
use crate::local::memory::Memory;
use crate::request_memory::{Overhead, Tab};
use crate::safeguard::Safeguard;
use crate::stats::{Count, Counters};
use crate::store::{CALLS_AT_ONCE, Record, SMALL_VALUE, StoreKey};
use crate::tasks::Tasks;
use crate::write::outbox::Outbox;
use crate::{Error, ErrorKind, Key, RequestMemory, Source, Value};

/// Runs flights until each has its entry, or can be handed to the [`Loader`].
pub(crate) struct Fetcher<K, V> {
    pub(crate) policy: ServePolicy,
    pub(crate) feed: Arc<Feed>,
    pub(crate) memory: Arc<Memory<K, V>>,
    pub(crate) outbox: Arc<Outbox>,
    pub(crate) meter: Meter,
    pub(crate) spreader: Arc<Spreader<K>>,
    pub(crate) leases: Leases,
    pub(crate) codec: Arc<Codec<K, V>>,
    pub(crate) loader: Arc<Loader<K, V>>,
    pub(crate) pacer: Arc<Pacer>,
    pub(crate) counters: Arc<Counters>,
    pub(crate) request_memory: RequestMemory,
    pub(crate) tasks: Tasks,
}

/// One key's flight, as the task that runs it holds it.
pub(crate) struct LoadRequest<K, V> {
    pub(crate) key: Named<K>,
    pub(crate) guard: FlightGuard<V>,
    pub(crate) priority: Priority,
    /// The client who pays for the miss.
    pub(crate) payer: Payer,
    /// The caller who computes the value, in place of the origin.
    pub(super) asker: Option<Asker<V>>,
    /// The version that is to be replaced, and so is no answer even if it is fresh.
    pub(super) replace: Option<u64>,
    /// What the store held when another node was last found to have the lease.
    pub(super) waited_behind: Behind,
    /// Its reader would take a suspect value rather than wait for a permit.
    pub(super) takes_suspect: bool,
    /// The read that pays for its memory, and the bytes that it has reserved for this key's value.
    pub(super) tab: Arc<Tab>,
    pub(super) room: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Behind {
    Nobody,
    Nothing,
    Version(u64),
}

impl<K, V> LoadRequest<K, V> {
    /// A load that nobody is waiting for. It replaces a version that no entry has, so that with no permit
    /// to spare it is declined, and a reader who has joined it looks again.
    pub(super) fn spare(key: &Named<K>, guard: FlightGuard<V>, tab: &Arc<Tab>) -> Self
    where
        K: Clone,
    {
        Self {
            key: key.clone(),
            guard,
            priority: Priority::Spare,
            payer: Payer::NOBODY,
            asker: None,
            replace: Some(0),
            waited_behind: Behind::Nobody,
            takes_suspect: false,
            tab: tab.clone(),
            room: 0,
        }
    }

    /// Whether there is an old value that will do if no permit is free.
    pub(super) fn is_optional(&self) -> bool {
        self.priority == Priority::IfFree
            || (self.priority == Priority::Spare && self.replace.is_some())
    }

    /// Makes room for a value of this size before it is asked for.
    async fn reserve(&mut self, bytes: u64) -> Result<(), Error> {
        self.tab.reserve(bytes.saturating_sub(self.room)).await?;
        self.room = self.room.max(bytes);
        Ok(())
    }

    /// Pays for the record's value, which has arrived, and gives back the room that it leaves.
    pub(super) fn pay_for(&mut self, record: &Record) -> Result<(), Error> {
        let bytes = record.bytes.as_ref().map_or(0, |bytes| bytes.len() as u64);
        self.tab.charge(bytes.saturating_sub(self.room))?;
        self.tab.refund(self.room.saturating_sub(bytes));
        self.room = bytes;
        Ok(())
    }
}

enum Next<K, V> {
    Done,
    Load(Load<K, V>),
    AskAgain(LoadRequest<K, V>),
}

impl<K: Key, V: Value> Fetcher<K, V> {
    /// Runs the flights as one task of their own, so that a reader who hangs up harms no other.
    pub(super) fn start(
        self: &Arc<Self>,
        requests: Vec<LoadRequest<K, V>>,
        overhead: Option<Arc<Overhead>>,
    ) {
        if !requests.is_empty() {
            self.tasks.spawn_work(self.clone().fetch(requests).map(|()| drop(overhead)));
        }
    }

    /// Replaces this version of the key in the background, unless the key already has a flight.
    pub(super) fn start_refresh(
        self: &Arc<Self>,
        key: K,
        version: u64,
        priority: Priority,
        asker: Option<Asker<V>>,
    ) {
        if self.loader.computed && asker.is_none() {
            return;
        }
        let (Ok(key), Ok(())) = (Named::new(key), self.tasks.check_open()) else { return };
        let attempt = Attempt { in_batch: false, now: self.feed.clock.now() };
        if let Some(failed) = self.memory.failures.standing(&key.name, attempt) {
            return self.loader.lane.health().note_failed_load(
                &key.name,
                &failed.error(attempt.now),
                true,
            );
        }
        let tab = Tab::open(&self.request_memory, 1);
        let joined = tab.charge(Tab::for_flight(&key.name) + self.overhead_of(1)).ok();
        let joined = joined.and_then(|()| self.memory.flights.join(&key.name));
        let Some(Joined { guard: Some(guard), .. }) = joined else { return };
        let (payer, replace, takes_suspect, room) = (Payer::NOBODY, Some(version), false, 0);
        self.counters.add(Count::Refreshes, 1);
        self.start(
            vec![LoadRequest {
                key,
                guard,
                priority,
                payer,
                asker,
                replace,
                waited_behind: Behind::Nobody,
                takes_suspect,
                tab,
                room,
            }],
            None,
        );
    }

    /// The bytes that it takes to run the flights of so many keys, and to wait for them.
    pub(crate) fn overhead_of(&self, keys: usize) -> u64 {
        Overhead::bytes(if self.feed.alone { 0 } else { keys.min(CALLS_AT_ONCE) })
    }

    pub(super) fn distrust_copies(&self, name: &str) {
        self.spreader.tracker.distrust(name, self.feed.clock.now(), &self.memory.flights);
    }

    async fn fetch(self: Arc<Self>, requests: Vec<LoadRequest<K, V>>) {
        let waiting: Vec<_> = requests.into_iter().filter_map(|it| self.look_again(it)).collect();
        let fetcher = &self;
        let polled = self.leases.poll(waiting, |mut waiting, attempt| async move {
            let cache = &*fetcher.loader.cache;
            let span = debug_span!("fetch", cache, keys = waiting.len(), attempt);
            let loads = fetcher.ask_all(&mut waiting).instrument(span).await;
            if waiting.is_empty() {
                return ControlFlow::Break(loads);
            }
            // The keys whose leases are ours do not wait for the others.
            fetcher.tasks.spawn_work(fetcher.loader.clone().load(loads));
            ControlFlow::Continue(waiting)
        });
        match polled.await {
            Ok(loads) => self.loader.clone().load(loads).await,
            Err(waiting) => {
                let error =
                    Error::new(ErrorKind::Timeout, "another node's load of this key took too long");
                waiting.into_iter().for_each(|request| request.guard.fail(error.clone()));
            }
        }
    }

    /// A reader can miss, lose the processor while a whole flight runs and ends, and then start
    /// another. Without this second look, that would be a second query.
    fn look_again(&self, mut request: LoadRequest<K, V>) -> Option<LoadRequest<K, V>> {
        let Some(entry) = self.memory.entries.get(&request.key.key) else { return Some(request) };
        let decision = self.decide(&entry, Occasion::Cached(None), self.feed.clock.now());
        if decision == Decision::Serve && Some(entry.version) != request.replace {
            request.guard.complete(entry, Source::Local, |_| ());
            return None;
        }
        if decision == Decision::LoadIfFree {
            request.replace = Some(entry.version);
        }
        self.offer(&mut request, Some(entry), Source::Local);
        Some(request)
    }

    /// Asks about every key once. Gives the loads to make, and leaves in `waiting` the requests
    /// that must ask again.
    ///
    /// Leases that are granted early are renewed meanwhile, because another key's shard may hang.
    async fn ask_all(self: &Arc<Self>, waiting: &mut Vec<LoadRequest<K, V>>) -> Vec<Load<K, V>> {
        let asks = stream::iter(std::mem::take(waiting)).map(|request| self.ask(request));
        let mut asks = asks.buffer_unordered(CALLS_AT_ONCE);
        let mut renewal = Instant::now() + self.leases.renewal_period();
        let mut loads = Vec::new();
        loop {
            tokio::select! {
                biased;
                next = asks.next() => match next {
                    Some(Next::Done) => {}
                    Some(Next::Load(load)) => loads.push(load),
                    Some(Next::AskAgain(request)) => waiting.push(request),
                    None => return loads,
                },
                () = sleep_until(renewal), if !loads.is_empty() => {
                    let leases = self.leases.renewal(leases_of(&loads));
                    self.tasks.spawn_work(async move { leases.once().await });
                    renewal = Instant::now() + self.leases.renewal_period();
                }
            }
        }
    }

    /// Asks a copy of the key if it is hot, and otherwise the key's own shard.
    async fn ask(self: &Arc<Self>, mut request: LoadRequest<K, V>) -> Next<K, V> {
        let name = request.key.name.clone();
        // The store may still hold the old value of a key whose invalidation is in the outbox.
        let epoch_at = |now| self.feed.health.epoch(now).filter(|_| !self.outbox.covers(&name));
        let mut sent = self.feed.clock.now();
        let mut epoch = epoch_at(sent);
        // Going on to load without a lease would turn a refusal into a stampede.
        if let Err(refusal) = request.tab.check().and_then(|()| self.pay(request.payer, epoch)) {
            request.guard.fail(refusal);
            return Next::Done;
        }
        let mut copy_at = None;
        // A refresh needs the lease, which only the key's own shard can give.
        if let Some(asking) = epoch.map(|epoch| Asking { at: sent, epoch })
            && request.replace.is_none()
        {
            match self.spreader.read_copy(&request.key, &self.memory.entries).await {
                CopyRead::Found(record) => {
                    return self.take(request, &record, asking, Holder::Copy);
                }
                CopyRead::Missing(position) => {
                    // The epoch may have ended during the wait, and a fetch in the old epoch would
                    // drop the new one's entry.
                    sent = self.feed.clock.now();
                    (epoch, copy_at) = (epoch_at(sent), Some(position));
                }
                CopyRead::NotTried => {}
            }
        }
        let Some(epoch) = epoch else { return Next::Load(Load { request, lease: None }) };
        let (key, asking) = (StoreKey { name, epoch }, Asking { at: sent, epoch });
        match self.ask_with_room(&key, &mut request).await {
            Ok(Asked::Fresh(record)) => {
                if let Some(position) = copy_at {
                    self.spreader.make_copies(&key, position, &record, sent);
                }
                self.take(request, &record, asking, Holder::OwnShard)
            }
            Ok(Asked::Busy(old)) if self.is_passed_over(&mut request, old.as_ref(), asking) => {
                Next::Load(Load { request, lease: None })
            }
            Ok(Asked::Busy(old)) => {
                self.offer_stored(&mut request, old, asking);
                request.guard.hold_up();
                request.asker.iter().for_each(|asker| asker.waits_for(Obstacle::AnotherCaller));
                Next::AskAgain(request)
            }
            Ok(Asked::Granted(lease, old)) => {
                self.offer_stored(&mut request, old, asking);
                // The fill or the release is one more call, which must not be refused.
                self.meter.charge_store_calls(1);
                Next::Load(Load { request, lease: Some(lease) })
            }
            Ok(Asked::Failed(old, failure)) => {
                self.offer_stored(&mut request, old, asking);
                self.loader.end_with(request, Failed::heard(failure, sent));
                Next::Done
            }
            Ok(Asked::Large(_)) => Next::AskAgain(request),
            Err(refusal) if refusal.kind() != ErrorKind::Store => {
                self.loader.refuse(request, refusal);
                Next::Done
            }
            Err(_) => Next::Load(Load { request, lease: None }),
        }
    }

    /// Whether a whole load has ended while the request waited, and left only what a tag had made void.
    /// A tag revokes no lease, so under a stream of them the holder's node could keep it for ever.
    fn is_passed_over(
        &self,
        request: &mut LoadRequest<K, V>,
        held: Option<&Record>,
        asking: Asking,
    ) -> bool {
        let now = held.map_or(Behind::Nothing, |record| Behind::Version(record.version));
        let before = std::mem::replace(&mut request.waited_behind, now);
        let is_void = |record| {
            self.decode(request, record, asking).is_some_and(|it| self.memory.candidate(&it).void)
        };
        ![Behind::Nobody, now].contains(&before)
            && request.asker.is_none()
            && held.is_some_and(is_void)
            && Safeguard::PassedOverWaiterLoads.holds()
    }

    /// The store holds back a large value until there is memory for it.
    async fn ask_with_room(
        &self,
        key: &StoreKey,
        request: &mut LoadRequest<K, V>,
    ) -> Result<Asked, Error> {
        let asked =
            self.leases.ask(key, request.replace, Some(request.room.max(SMALL_VALUE))).await?;
        let Asked::Large(bytes) = asked else { return Ok(asked) };
        request.reserve(bytes).await?;
        self.meter.charge_store_calls(1);
        // The epoch may have ended during the wait.
        if self.feed.health.last_epoch() != key.epoch {
            return Ok(asked);
        }
        self.leases.ask(key, request.replace, Some(bytes)).await
    }

    /// Stops a client who has no misses left before it costs the store anything, and pays for the
    /// call if there is an epoch to make it in.
    fn pay(&self, payer: Payer, epoch: Option<Epoch>) -> Result<(), Error> {
        self.meter.check_miss(payer)?;
        epoch.map_or(Ok(()), |_| self.meter.admit_store_call(0))
    }

    /// Ends the flight with a fresh record from the store, or asks again to have it replaced.
    fn take(
        self: &Arc<Self>,
        mut request: LoadRequest<K, V>,
        record: &Record,
        asking: Asking,
        holder: Holder,
    ) -> Next<K, V> {
        if let Err(refusal) = request.pay_for(record) {
            self.loader.refuse(request, refusal);
            return Next::Done;
        }
        if let Some(entry) = self.decode(&request, record, asking) {
            // No reader could take it, and no other node's load would do better.
            if self.policy.needs_catch_up(entry.kind())
                && !self.feed.barriers_work()
                && Safeguard::FailedBarrierNeedsQuery.holds()
            {
                return Next::Load(Load { request, lease: None });
            }
            let draw = RANDOM.filter(|_| request.replace.is_none());
            match self.decide(&entry, Occasion::Fetched(draw), asking.at) {
                // It is past this node's TTL, which is shorter than its loader's.
                _ if entry.life.fresh_until < asking.at.plus_millis(record.fresh_ms.min(1)) => {
                    self.offer(&mut request, Some(entry), Source::Store);
                }
                decision @ (Decision::Serve | Decision::ServeOutdated) => {
                    let refresh = self.pacer.refresh(decision, self.feed.clock.now());
                    let refresh =
                        refresh.map(|it| (request.key.key.clone(), it, request.asker.take()));
                    match holder {
                        Holder::OwnShard => _ = self.loader.complete(request, entry, Source::Store),
                        // A copy is not kept locally. If a failover has made it wrong, the error
                        // then ends with the copy's short life.
                        Holder::Copy => request.guard.complete(entry, Source::Store, |_| ()),
                    }
                    if let Some((key, priority, asker)) = refresh {
                        self.start_refresh(key, record.version, priority, asker);
                    }
                    return Next::Done;
                }
                Decision::LoadIfFree => {
                    self.offer(&mut request, Some(entry), Source::Store);
                    if request.is_optional() && self.pacer.is_paused(self.feed.clock.now()) {
                        request.guard.decline();
                        return Next::Done;
                    }
                }
                Decision::ServeAndRefresh => {
                    request.guard.offer(entry, Source::Store);
                    (request.priority, request.payer) = (Priority::Background, Payer::NOBODY);
                }
                _ => {}
            }
        }
        Next::AskAgain(LoadRequest { replace: Some(record.version), ..request })
    }

    fn decode(
        &self,
        request: &LoadRequest<K, V>,
        record: &Record,
        asking: Asking,
    ) -> Option<Entry<V>> {
        self.codec.decode(&request.key.key, record, asking, &self.memory)
    }

    fn offer_stored(&self, request: &mut LoadRequest<K, V>, old: Option<Record>, asking: Asking) {
        let old = old.filter(|record| request.pay_for(record).is_ok());
        let old = old.and_then(|record| self.decode(request, &record, asking));
        self.offer(request, old, Source::Store);
    }

    /// Shows the flight's readers the old value, which they may be able to take as stale.
    fn offer(&self, request: &mut LoadRequest<K, V>, old: Option<Entry<V>>, source: Source) {
        let Some(old) = old.filter(|old| !old.is_absence()) else { return };
        let decision = self.decide(&old, Occasion::Cached(None), self.feed.clock.now());
        if decision == Decision::LoadIfFree && request.takes_suspect {
            request.priority = request.priority.max(Priority::IfFree);
        }
        request.guard.offer(old, source);
    }

    /// Decides for the flight as a whole. Each reader decides again for itself on the result, and
    /// can catch up for that as long as the node is in touch and its barriers work.
    fn decide(&self, entry: &Entry<V>, occasion: Occasion, now: Moment) -> Decision {
        let health = &self.feed.health;
        let caught_up = health.epoch(now).is_some() && self.feed.barriers_work();
        let situation = Situation { now, trusted_until: health.trusted_until(), caught_up };
        decide(&self.policy, self.memory.candidate(entry), occasion, situation)
    }
}

/// Where in the store a record was found.
enum Holder {
    OwnShard,
    Copy,
}
