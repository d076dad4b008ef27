//! The round: every node reads the catalog, and the keeper looks after the image.

use std::sync::Arc;

use seawall_filter::{Filter, KeyHash};
use tokio::time::sleep;

use super::desk::Desk;
use super::{Steward, TICK, catch_up};
use crate::defence::gate::{Standing, Tallies};
use crate::store::shelf::{Excerpt, Image, LOST, SplitId, all};
use crate::store::tally::Tally;
use crate::store::{Change, Event, Page, Position};
use crate::{Error, Key, Value};

/// Each round checks this many seals, or as many as get through all of them in a minute.
const SEALS_PER_ROUND: usize = 32;
const ROUNDS_PER_AUDIT: usize = 120;

/// How often a node with no mirror samples the image's fill.
const ROUNDS_PER_SAMPLE: u64 = 10;

impl<K: Key, V: Value> Steward<'_, K, V> {
    pub(super) async fn tend(&self) {
        let (engine, mut failing, mut sampled) = (self.engine, false, (0, 0));
        for round in 1.. {
            if engine.contact.epoch(engine.clock.now()).is_some() {
                let mut desk = self.desk.lock().await;
                let outcome = self.round(&mut desk, round).await;
                if let (Err(error), false) = (&outcome, failing) {
                    tracing::warn!(cache = %engine.name, "the stored filter is not kept: {error}");
                }
                failing = outcome.is_err();
                engine.gate.report.lock().keeper = desk.keeper;
                self.rounds.set((round, desk.keeper));
                self.refresh_remote(&desk, round, &mut sampled).await;
            }
            let wanting = engine.gate.holding().is_none_or(|it| it.standing == Standing::Behind);
            sleep(if wanting && !failing { TICK / 4 } else { TICK }).await;
        }
    }

    async fn round(&self, desk: &mut Desk, round: u64) -> Result<(), Error> {
        self.visit(desk).await?;
        if !desk.keeper {
            return Ok(());
        }
        // A shard that is down stops only the steps that need it.
        let work = async {
            let audited = self.audit(desk, round).await;
            let folded = self.fold(desk).await;
            let repaired = self.repair(desk).await;
            audited.and(folded).and(repaired).and(self.sweep(desk).await)
        };
        tokio::select! {
            biased;
            outcome = work => outcome,
            never = self.keep_renewing() => match never {},
        }
    }

    /// Checks some seals, which also keeps their splits from expiring or looking idle.
    async fn audit(&self, desk: &mut Desk, round: u64) -> Result<(), Error> {
        let Some(mut image) = self.current(desk).cloned() else { return Ok(()) };
        let mut splits: Vec<_> = image.splits().collect();
        let turns = splits.len().div_ceil(SEALS_PER_ROUND).min(ROUNDS_PER_AUDIT);
        splits = splits.into_iter().skip(round as usize % turns).step_by(turns).collect();
        let versions = all(splits.iter().map(|id| self.shelf.touch(*id))).await?;
        for (id, version) in splits.into_iter().zip(versions) {
            if !version.is_some_and(|version| image.accepts(id, version)) {
                image.require(id, LOST);
            }
        }
        if desk.catalog.image.as_ref() != Some(&image) {
            self.save_image(desk, &image).await?;
        }
        Ok(())
    }

    /// Brings the image up to the place in the feed that this node had reached.
    async fn fold(&self, desk: &mut Desk) -> Result<(), Error> {
        let Some(heard) = self.engine.gate.position() else { return Ok(()) };
        let behind = |image: &&Image| image.epoch() == heard.epoch && image.through < heard.number;
        while let Some(image) = desk.catalog.image.as_ref().filter(behind).cloned() {
            let through = Position { number: image.through, ..heard.clone() };
            match self.engine.store.read(&through).await? {
                Page::Events(events) if events.is_empty() => break,
                Page::Events(events) => self.fold_page(desk, image, &events).await?,
                Page::Gap => return self.retire_if_overtaken(desk, &heard).await,
            }
        }
        Ok(())
    }

    async fn fold_page(
        &self,
        desk: &mut Desk,
        mut image: Image,
        events: &[Event],
    ) -> Result<(), Error> {
        let seed = image.stamp.seed;
        let key = |event: &Event| match &event.change {
            Change::Written(name) => Some(KeyHash::new(name.as_bytes(), seed)),
            Change::Tally(Tally::Settled(it)) => Some(KeyHash::new(it.name.as_bytes(), seed)),
            _ => None,
        };
        let keys: Vec<_> = events.iter().filter_map(key).collect();
        let mut excerpt = Excerpt::fetch(self.shelf, &image, &keys).await?;
        // They are put back only if the whole page lands.
        let mut tallies = std::mem::take(&mut desk.tallies);
        for (number, event) in (image.through + 1..).zip(events) {
            match (&event.change, key(event)) {
                (_, Some(key)) if !excerpt.knows(key) => {}
                (Change::Written(_), Some(key)) => _ = excerpt.filter.insert(key),
                (Change::Tally(tally), _) if number > image.doubt => {
                    tallies.apply(tally, &mut excerpt.filter, seed);
                }
                (Change::Unannounced, _) => image.bypassed = true,
                _ => {}
            }
        }
        let through = image.through + events.len() as u64;
        if excerpt.filter.sub_filters().any(|(_, blocks)| blocks.changed().next().is_some()) {
            // Whoever has to do this page again must know that part of it may have landed.
            (image.serial, image.doubt) = (image.serial + 1, image.doubt.max(through));
            self.save_image(desk, &image).await?;
        }
        excerpt.store(self.shelf, &mut image).await?;
        image.through = through;
        self.save_image(desk, &image).await?;
        desk.tallies = tallies;
        Ok(())
    }

    /// A gap that this node's own reading of the feed does not meet means that the feed has dropped
    /// events which the image lacks.
    async fn retire_if_overtaken(&self, desk: &mut Desk, heard: &Position) -> Result<(), Error> {
        catch_up(self.engine).await?;
        let unbroken = |now: Position| now.epoch == heard.epoch && now.server == heard.server;
        if self.engine.gate.position().is_some_and(unbroken) {
            self.save(desk, desk.without_image()).await?;
        }
        Ok(())
    }

    /// Writes lost splits from the mirror, if it has never grown. Copies that have grown may differ
    /// in which sub-filter holds a key, and only the whole mirror can replace the image then.
    async fn repair(&self, desk: &mut Desk) -> Result<(), Error> {
        let Some(mut image) = self.current(desk).cloned() else { return Ok(()) };
        let lost: Vec<_> = image.lost().collect();
        if lost.is_empty() || lost.iter().any(|id| id.sub > 0) {
            return Ok(());
        }
        catch_up(self.engine).await?;
        for id in lost {
            let copy = |filter: &Filter, at: &Position| {
                let current = at.epoch == image.epoch() && at.number >= image.through;
                (current && filter.sub_filters().len() == 1).then(|| (cells(filter, id), at.number))
            };
            let Some((cells, taken)) = self.engine.gate.with_mirror(image.stamp, copy).flatten()
            else {
                break;
            };
            (image.serial, image.doubt) = (image.serial + 1, image.doubt.max(taken));
            image.require(id, image.serial);
            desk.tallies = Tallies::default();
            self.save_image(desk, &image).await?;
            self.shelf.put(id, image.serial, &cells).await?;
            self.engine.gate.report.lock().repairs += 1;
            tracing::info!(cache = %self.engine.name, split = id.split, "a lost split was repaired");
        }
        Ok(())
    }

    async fn sweep(&self, desk: &mut Desk) -> Result<(), Error> {
        let (mut catalog, draft) = (desk.catalog.clone(), *self.draft.lock());
        let due = catalog
            .litter
            .iter()
            .position(|litter| litter.after_ms <= desk.now_ms && Some(litter.id) != draft);
        let Some(litter) = due.map(|index| catalog.litter.remove(index)) else { return Ok(()) };
        all(litter.splits().map(|id| self.shelf.delete(id))).await?;
        self.save(desk, catalog).await
    }

    /// `sampled` is the image whose fill was last sampled, and the round for the next time.
    async fn refresh_remote(&self, desk: &Desk, round: u64, sampled: &mut (u64, u64)) {
        let gate = &self.engine.gate;
        let Some(asked) = gate.remote_image() else { return };
        let Some(image) = self.current(desk) else {
            gate.open_remote(asked.id);
            return;
        };
        let mut fill = None;
        if image.id == asked.id && (sampled.0 != image.id || sampled.1 <= round) {
            let keys: Vec<_> = (0..16).map(|n| KeyHash::new(&[n], round)).collect();
            let excerpt = Excerpt::fetch(self.shelf, image, &keys).await;
            fill = excerpt.ok().map(|excerpt| excerpt.filter.fill());
            *sampled = (image.id, round + ROUNDS_PER_SAMPLE);
        }
        gate.advance(&Arc::new(image.clone()), fill);
    }
}

pub(super) fn cells(filter: &Filter, id: SplitId) -> Vec<u8> {
    let sub = filter.sub_filters().nth(id.sub as usize).expect("a mirror only grows");
    sub.1.split(id.split).to_vec()
}
