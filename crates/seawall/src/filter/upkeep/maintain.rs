//! The round: every node reads the catalog, and the keeper looks after the image.

use std::sync::Arc;

use seawall_filter::{Filter, KeyHash};
use tokio::time::{Instant, sleep};

use super::catalog_view::CatalogView;
use super::{FilterSync, REST, Round, TICK};
use crate::feed::{Change, Event, FeedCursor, FeedPosition};
use crate::filter::gate::{Soundness, Tallies};
use crate::filter::store::{FetchedBlocks, Image, LOST, SplitId, all};
use crate::filter::tally::Tally;
use crate::store::{FeedPage, epoch_ended};
use crate::{Error, Key, Value};

/// Each round checks this many seals, or as many as get through all of them in a minute.
const SEALS_PER_ROUND: usize = 32;
const ROUNDS_PER_CHECK: usize = 120;

/// How often a node with no mirror samples the image's fill.
const ROUNDS_PER_SAMPLE: u64 = 10;

/// The image whose fill was last sampled, and the round in which to sample it again.
#[derive(Default)]
struct FillSample {
    image: u64,
    next_round: u64,
}

impl<K: Key, V: Value> FilterSync<'_, K, V> {
    pub(super) async fn maintain(&self) {
        let (upkeep, mut failing, mut sampled) = (self.upkeep, false, FillSample::default());
        let mut calm = (None, Instant::now());
        for round in 1.. {
            let now = self.calm_state().await.filter(|_| !failing);
            if now.is_none() || now != calm.0 {
                calm = (now, Instant::now());
            }
            let rests = calm.1.elapsed() >= REST;
            if upkeep.feed.epoch().is_some() {
                let mut view = self.view.lock().await;
                view.rests = rests;
                let outcome = self.round(&mut view, round).await;
                if let (Err(error), false) = (&outcome, failing) {
                    tracing::warn!(cache = %upkeep.cache, "the filter cannot be kept up to date in Redis: {error}");
                }
                failing = outcome.is_err();
                upkeep.gate.report.lock().keeper = view.keeper;
                self.rounds.set(Round { number: round, keeper: view.keeper });
                self.refresh_remote(&view, round, &mut sampled).await;
            }
            let wanting =
                upkeep.gate.live_filter().is_none_or(|it| it.soundness == Soundness::Behind);
            sleep(if wanting && !failing { TICK / 4 } else { TICK }).await;
            let rested = Instant::now() + REST;
            while rests && !failing && Instant::now() < rested && self.calm_state().await == calm.0
            {
                sleep(TICK).await;
            }
        }
    }

    /// Where the feed and the catalog stand, if this node has a sound mirror of a whole image that lacks
    /// nothing. A round can then do nothing but find that Redis has lost a part of the image.
    async fn calm_state(&self) -> Option<(FeedPosition, u64)> {
        let (gate, view) = (&self.upkeep.gate, self.view.lock().await);
        let (live, heard, image) =
            (gate.live_filter()?, gate.cursor()?.position, self.current(&view)?);
        let is_calm = self.upkeep.feed.epoch().is_some()
            && (live.soundness, live.image, live.generation)
                == (Soundness::Sound, None, image.generation)
            && image.through >= heard.number
            && image.lost().next().is_none()
            && view.catalog.garbage.is_empty()
            && self.draft.lock().is_none();
        is_calm.then_some((heard, view.revision))
    }

    async fn round(&self, view: &mut CatalogView, round: u64) -> Result<(), Error> {
        self.visit(view).await?;
        if !view.keeper {
            return Ok(());
        }
        self.carry_over(view).await?;
        let lease = view.lease();
        // A shard that is down stops only the steps that need it.
        let work = async {
            let checked = self.check_seals(view, round).await;
            let folded = self.fold(view).await;
            let repaired = self.repair(view).await;
            checked.and(folded).and(repaired).and(self.sweep(view).await)
        };
        tokio::select! {
            biased;
            outcome = work => outcome,
            never = self.keep_renewing(lease) => match never {},
        }
    }

    /// Takes an image over from before a rollback. Its splits may be ahead of the catalog, so they may
    /// hold any event up to the padding, and any version near the last one given out.
    async fn carry_over(&self, view: &mut CatalogView) -> Result<(), Error> {
        let (feed, image) = (&self.upkeep.feed, view.catalog.image.clone());
        let earlier =
            |it: &Image| it.epoch() == feed.health.last_epoch() && !self.is_of_this_term(it);
        let Some(mut image) = image.filter(earlier) else { return Ok(()) };
        image.padded = feed.store.padded();
        (image.doubt, image.serial) = (image.doubt.max(image.padded), image.serial + (1 << 32));
        view.tallies = Tallies::default();
        self.save_image(view, &image).await
    }

    /// Checks some seals, which also keeps their splits from expiring or looking idle.
    async fn check_seals(&self, view: &mut CatalogView, round: u64) -> Result<(), Error> {
        let Some(mut image) = self.current(view).cloned() else { return Ok(()) };
        let mut splits: Vec<_> = image.splits().collect();
        let fewer = if view.rests { REST.div_duration_f64(TICK) as usize } else { 1 };
        let turns = splits.len().div_ceil(SEALS_PER_ROUND).min(ROUNDS_PER_CHECK).div_ceil(fewer);
        splits = splits.into_iter().skip(round as usize % turns).step_by(turns).collect();
        let versions = all(splits.iter().map(|id| self.store.touch(*id))).await?;
        for (id, version) in splits.into_iter().zip(versions) {
            if !version.is_some_and(|version| image.accepts(id, version)) {
                image.require(id, LOST);
            }
        }
        if view.catalog.image.as_ref() != Some(&image) {
            self.save_image(view, &image).await?;
        }
        Ok(())
    }

    /// Brings the image up to the position in the feed that this node had reached.
    async fn fold(&self, view: &mut CatalogView) -> Result<(), Error> {
        let Some(heard) = self.upkeep.gate.cursor() else { return Ok(()) };
        let behind = |image: &&Image| {
            image.epoch() == heard.position.epoch && image.through < heard.position.number
        };
        while let Some(image) = view.catalog.image.as_ref().filter(behind).cloned() {
            let through = heard.at(image.through);
            match self.upkeep.feed.store.read(&through).await? {
                FeedPage::Events(events) if events.is_empty() => break,
                FeedPage::Events(events) => self.fold_page(view, image, &events).await?,
                FeedPage::Gap => return self.retire_if_overtaken(view, &heard).await,
            }
        }
        Ok(())
    }

    async fn fold_page(
        &self,
        view: &mut CatalogView,
        mut image: Image,
        events: &[Event],
    ) -> Result<(), Error> {
        if !self.is_of_this_term(&image) {
            return Err(epoch_ended());
        }
        let seed = image.generation.seed;
        let key = |event: &Event| match &event.change {
            Change::Written(name) => Some(KeyHash::new(name.as_bytes(), seed)),
            Change::Tally(Tally::Closed(it)) => Some(KeyHash::new(it.name.as_bytes(), seed)),
            _ => None,
        };
        let keys: Vec<_> = events.iter().filter_map(key).collect();
        let mut fetched = FetchedBlocks::fetch(self.store, &image, &keys).await?;
        // The tallies are put back only if the whole page is stored.
        let mut tallies = std::mem::take(&mut view.tallies);
        for (number, event) in (image.through + 1..).zip(events) {
            match (&event.change, key(event)) {
                (_, Some(key)) if !fetched.knows(key) => {}
                (Change::Written(_), Some(key)) => _ = fetched.filter.insert(key),
                (Change::Tally(tally), _) if number > image.doubt => {
                    tallies.apply(tally, &mut fetched.filter, seed);
                }
                (change, _) => image.bypassed |= change.bypasses_filter(),
            }
        }
        let through = image.through + events.len() as u64;
        if fetched.filter.sub_filters().any(|(_, blocks)| blocks.changed().next().is_some()) {
            // Whoever has to do this page again must know that part of it may have been stored.
            (image.serial, image.doubt) = (image.serial + 1, image.doubt.max(through));
            self.save_image(view, &image).await?;
        }
        fetched.store(self.store, &mut image).await?;
        image.through = through;
        self.save_image(view, &image).await?;
        view.tallies = tallies;
        Ok(())
    }

    /// A gap that this node's own reading of the feed does not meet means that the feed has dropped
    /// events which the image lacks.
    async fn retire_if_overtaken(
        &self,
        view: &mut CatalogView,
        heard: &FeedCursor,
    ) -> Result<(), Error> {
        self.upkeep.catch_up().await?;
        let unbroken = |now: FeedCursor| {
            now.position.epoch == heard.position.epoch && now.spell == heard.spell
        };
        if self.upkeep.gate.cursor().is_some_and(unbroken) {
            self.save(view, view.without_image()).await?;
        }
        Ok(())
    }

    /// Writes lost splits from the mirror, if it has never grown. Filters that have grown may
    /// differ in which sub-filter holds a key, and only the whole mirror can replace the image
    /// then.
    async fn repair(&self, view: &mut CatalogView) -> Result<(), Error> {
        let Some(mut image) = self.current(view).cloned() else { return Ok(()) };
        let lost: Vec<_> = image.lost().collect();
        if lost.is_empty() || lost.iter().any(|id| id.sub > 0) {
            return Ok(());
        }
        self.upkeep.catch_up().await?;
        for id in lost {
            let read = |filter: &Filter, at: FeedPosition| {
                let current = at.epoch == image.epoch() && at.number >= image.through;
                let subs: Vec<_> = filter.sub_filters().map(|(sub, _)| sub).collect();
                (current && subs.len() == 1).then(|| (cells(filter, id), at.number, subs))
            };
            let Some((cells, taken, subs)) =
                self.upkeep.gate.with_mirror(image.generation, read).flatten()
            else {
                break;
            };
            (image.serial, image.doubt) = (image.serial + 1, image.doubt.max(taken));
            image.require(id, image.serial);
            // No fold counts the keys that the split missed, and the count says when to grow.
            if subs[0].keys > image.keys() {
                image.set_subs(subs.into_iter());
            }
            view.tallies = Tallies::default();
            self.save_image(view, &image).await?;
            self.store.put(id, image.serial, &cells).await?;
            self.upkeep.gate.report.lock().repairs += 1;
            tracing::info!(cache = %self.upkeep.cache, split = id.split, "a part of the filter that Redis had lost was written again");
        }
        Ok(())
    }

    async fn sweep(&self, view: &mut CatalogView) -> Result<(), Error> {
        let (mut catalog, draft) = (view.catalog.clone(), *self.draft.lock());
        let due = catalog
            .garbage
            .iter()
            .position(|garbage| garbage.after_ms <= view.now_ms && Some(garbage.id) != draft);
        let Some(garbage) = due.map(|index| catalog.garbage.remove(index)) else { return Ok(()) };
        all(garbage.splits().map(|id| self.store.delete(id))).await?;
        self.save(view, catalog).await
    }

    /// On a node with no mirror, gives the gate the catalog's latest description of its image.
    async fn refresh_remote(&self, view: &CatalogView, round: u64, sampled: &mut FillSample) {
        let gate = &self.upkeep.gate;
        let Some(asked) = gate.remote_image() else { return };
        let Some(image) = self.current(view) else {
            gate.open_remote(asked.id);
            return;
        };
        let mut fill = None;
        if image.id == asked.id && (sampled.image != image.id || sampled.next_round <= round) {
            let keys: Vec<_> = (0..16).map(|n| KeyHash::new(&[n], round)).collect();
            let fetched = FetchedBlocks::fetch(self.store, image, &keys).await;
            fill = fetched.ok().map(|fetched| fetched.filter.fill());
            *sampled = FillSample { image: image.id, next_round: round + ROUNDS_PER_SAMPLE };
        }
        gate.advance(&Arc::new(image.clone()), fill);
    }
}

pub(super) fn cells(filter: &Filter, id: SplitId) -> Vec<u8> {
    let sub = filter.sub_filters().nth(id.sub as usize).expect("a mirror only grows");
    sub.1.split(id.split).to_vec()
}
