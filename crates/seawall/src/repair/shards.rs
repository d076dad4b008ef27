//! Which shards this node may read, and the repair of one whose server has changed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::time::{Duration, Instant, sleep, timeout};

use super::store::{Generation, Identity, Repaired, ShardState, ShardStore, ShardVisit};
use super::{RepairOptions, Witness};
use crate::Error;
use crate::feed::{Change, FeedPosition, Notice};
use crate::key::Name;
use crate::losses::{Loss, Losses};
use crate::safeguard::Safeguard;
use crate::store::{FeedPage, FeedStore, PAGE_LENGTH, epoch_ended};

/// The least pause between two visits to a shard that is not in use yet.
const POLL: Duration = Duration::from_millis(10);

pub(crate) struct Shards {
    store: Arc<dyn ShardStore>,
    witness: Arc<Witness>,
    options: RepairOptions,
    losses: Arc<Losses>,
    /// By primary.
    sound: Mutex<BTreeMap<String, Sound>>,
    /// When a caller last visited each primary, locked while one does.
    checks: Mutex<BTreeMap<String, Arc<tokio::sync::Mutex<Option<Instant>>>>>,
}

#[derive(Clone)]
struct Sound {
    run: Arc<str>,
    generation: Generation,
    mark: FeedPosition,
    visited: Instant,
}

impl Shards {
    pub(super) fn new(
        store: Arc<dyn ShardStore>,
        witness: Arc<Witness>,
        options: RepairOptions,
        losses: Arc<Losses>,
    ) -> Self {
        Self { store, witness, options, losses, sound: Mutex::default(), checks: Mutex::default() }
    }

    /// The generation of a server's entries, unless it has yet to be checked or repaired.
    pub(crate) fn generation(&self, server: &Identity) -> Option<Generation> {
        // An earlier release stamps its entries so, and takes no part in a repair.
        if server.run.is_empty() || self.witness.is_in_old_epoch() {
            return Some(server.replication_id.clone());
        }
        let sound = self.sound.lock();
        sound.values().find(|it| it.run == server.run).map(|it| it.generation.clone())
    }

    /// For a caller who found no generation: looks at the primary's record, and leaves any repair to
    /// the background.
    pub(crate) async fn check(&self, primary: &str) {
        let last = self.checks.lock().entry(primary.into()).or_default().clone();
        let mut last = last.lock().await;
        if last.is_none_or(|at| at.elapsed() >= POLL) {
            match self.visit(primary, None).await {
                Ok((run, ShardState::Sound { generation, fence, kept }))
                    if self.own_keys_after(primary, fence).is_empty() =>
                {
                    self.adopt(primary, run, generation, (fence, kept), FeedPosition::default());
                }
                _ => self.witness.upset.notify_one(),
            }
            *last = Some(Instant::now());
        }
    }

    /// Moves each shard's mark along, and repairs those that need it.
    pub(super) async fn run(&self) {
        let mut pause = self.options.max_lag / 4;
        loop {
            let upset = timeout(pause, self.witness.upset.notified()).await.is_ok();
            let (primaries, seen) = (self.store.primaries(), self.witness.seen().position);
            self.checks.lock().retain(|primary, _| primaries.contains(primary));
            // A lone primary holds the feed, each read of which shows whether its server has changed.
            let between = if primaries.len() == 1 { 30 } else { 4 } * self.options.max_lag;
            let is_due = |primary: &&String| {
                self.sound
                    .lock()
                    .get(*primary)
                    .is_none_or(|it| upset || it.mark != seen || it.visited.elapsed() >= between)
            };
            let due = Vec::from_iter(primaries.iter().filter(is_due));
            let tended = join_all(due.into_iter().map(|primary| self.tend(primary))).await;
            // A primary that was replaced stays until now, so that its successor is known for one.
            if tended.iter().all(|it| matches!(it, Ok(true))) {
                self.sound.lock().retain(|primary, _| primaries.contains(primary));
            }
            let waits = tended.iter().any(|it| matches!(it, Ok(false)));
            pause = if waits { POLL } else { self.options.max_lag / 4 };
            sleep(POLL.min(pause)).await;
        }
    }

    /// False if the shard is not in use yet, as when another node is repairing it.
    async fn tend(&self, primary: &str) -> Result<bool, Error> {
        let mark = self.witness.seen().position;
        let (mut run, mut state) = self.visit(primary, None).await?;
        if let ShardState::Damaged { former, mark } = state {
            let repaired = self.repair(primary, run, &former, mark).await?;
            (run, state) = self.visit(primary, Some(repaired)).await?;
        }
        let ShardState::Sound { generation, fence, kept } = state else { return Ok(false) };
        if self.sound.lock().get(primary).is_none_or(|it| it.run != run) {
            self.repeat_own_keys(primary, fence).await?;
        }
        Ok(self.adopt(primary, run, generation, (fence, kept), mark))
    }

    async fn visit(
        &self,
        primary: &str,
        repaired: Option<Repaired>,
    ) -> Result<(Arc<str>, ShardState), Error> {
        let known =
            self.sound.lock().get(primary).map(|it| (it.run.clone(), it.generation.clone()));
        let (member, mark) = (self.witness.member(), self.witness.seen().position);
        let visit = ShardVisit { member, known, mark, lease: self.options.patience(), repaired };
        self.store.visit(primary, &visit).await
    }

    /// False if the slot map has gone back to the former primary since the visit. Members of a Cluster can
    /// disagree for a moment, and this one would then not be known for a successor.
    fn adopt(
        &self,
        primary: &str,
        run: Arc<str>,
        generation: Generation,
        (fence, kept): (FeedPosition, bool),
        mark: FeedPosition,
    ) -> bool {
        let (mut sound, primaries) = (self.sound.lock(), self.store.primaries());
        if !primaries.iter().any(|it| it == primary) && Safeguard::SuccessorIsOnTheMap.holds() {
            return false;
        }
        let replaced = sound.iter().filter(|(primary, _)| !primaries.contains(primary));
        let last_used = replaced.map(|(_, it)| (it.mark.epoch.0, it.mark.number)).max();
        // What a shard loses along with the epoch, or with the only server, is reported as that.
        let epoch = self.witness.seen().position.epoch;
        let is_lost = match sound.get(primary) {
            Some(before) => before.generation != generation && before.mark.epoch == epoch,
            None => !kept && last_used.is_some_and(|(last, _)| last == epoch.0),
        };
        if is_lost && (primaries.len() > 1 || fence.number > 0) {
            self.losses.note(&self.options.cache, Loss::Shard);
        }
        // A node that still used the old primary after the repair may have read old values there.
        let is_late =
            !sound.contains_key(primary) && last_used >= Some((fence.epoch.0, fence.number));
        if is_late && primaries.len() > 1 && Safeguard::LateReaderStartsAfresh.holds() {
            self.witness.start_afresh();
        }
        sound.insert(primary.into(), Sound { run, generation, mark, visited: Instant::now() });
        true
    }

    /// Invalidates the shard's keys that the feed has named since its mark.
    ///
    /// The old primary may have acknowledged a key's step whose event is not in the feed yet. The
    /// fence tells that writer to make its invalidation again.
    async fn repair(
        &self,
        primary: &str,
        run: Arc<str>,
        former: &str,
        mark: FeedPosition,
    ) -> Result<Repaired, Error> {
        let end = self.witness.join().await?;
        let mark = self.witness.mark_of(former, &run, mark);
        if self.witness.is_in_old_epoch() {
            return Ok(Repaired { run, kept: false, fence: FeedPosition::default() });
        }
        // The feed cannot say what an earlier epoch lost, and some reads are still in that epoch.
        if mark.epoch != end.position.epoch {
            let kept = !Safeguard::EarlierMarkDropsShard.holds();
            return Ok(Repaired { run, kept, fence: end.at(0).position });
        }
        let fence = [Change::Notice(Notice::Fence)];
        let fence = self.witness.append_for_position(self.witness.member(), &fence, None).await?;
        let mut at = end.at(mark.number);
        let (mut kept, mut keys) = (self.options.repairs_shards, BTreeSet::new());
        while kept && at.position.number < fence.number {
            match self.witness.read(&at).await? {
                FeedPage::Events(events) if !events.is_empty() => {
                    let events =
                        &events[..events.len().min((fence.number - at.position.number) as _)];
                    at.position.number += events.len() as u64;
                    keys.extend(events.iter().filter_map(|event| event.change.name().cloned()));
                }
                _ => kept = false,
            }
        }
        if self.witness.seen().spell != end.spell {
            return Err(epoch_ended());
        }
        let keys = self.those_on(primary, keys.into_iter().filter(|_| kept));
        for page in keys.chunks(PAGE_LENGTH).filter(|_| Safeguard::NamedKeysAreDropped.holds()) {
            self.store.invalidate(page).await?;
        }
        if kept {
            let (cache, keys) = (&self.options.cache, keys.len());
            tracing::info!(%cache, server = primary, keys, "a Redis server restarted or failed over, and the keys that it may have missed were dropped");
        }
        Ok(Repaired { run, kept, fence })
    }

    /// A node that heard of the new primary too late may have gone on using the old one after the
    /// repair. Only that node can know.
    async fn repeat_own_keys(&self, primary: &str, fence: FeedPosition) -> Result<(), Error> {
        for page in self.own_keys_after(primary, fence).chunks(PAGE_LENGTH) {
            self.store.invalidate(page).await?;
            let changes = Vec::from_iter(page.iter().cloned().map(Change::Written));
            self.witness.append(self.witness.member(), &changes, None).await?;
        }
        Ok(())
    }

    fn own_keys_after(&self, primary: &str, fence: FeedPosition) -> Vec<Name> {
        let keys = BTreeSet::from_iter(self.witness.keys_after(fence));
        self.those_on(primary, keys.into_iter().filter(|_| Safeguard::LateKeysAreRepeated.holds()))
    }

    /// A key whose shard is not known counts too.
    fn those_on(&self, primary: &str, keys: impl Iterator<Item = Name>) -> Vec<Name> {
        let current = self.store.primaries().iter().any(|it| it == primary);
        keys.filter(|key| !current || self.store.primary_of(key).is_none_or(|it| it == primary))
            .collect()
    }
}
