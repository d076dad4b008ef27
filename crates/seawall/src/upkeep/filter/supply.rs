//! Where a node's filter comes from, cheapest first: the store's image, or a scan by the keeper.
//! The keeper's mirror, in turn, is where a missing image comes from.

use std::sync::Arc;

use seawall_filter::{Filter, SubFilter};
use tokio::time::{Duration, Instant};

use super::scan::{Builder, Draft, allocate};
use super::tend::cells;
use super::{Steward, TICK, catch_up, note_build};
use crate::defence::gate::{Body, Handover, Holding, Remote, Standing};
use crate::policy::jitter::backoff;
use crate::store::shelf::{Excerpt, Image, SplitId, Stamp};
use crate::store::{Change, PAGE_LENGTH, Page, Position};
use crate::{Error, ErrorKind, Key, Value};

enum Job {
    Load(Image),
    Publish(Stamp),
    Build,
    /// Nothing, or a build if one is due.
    Wait,
}

/// Spaces out the tries at a job that keeps failing.
struct Retry {
    failures: u32,
    at: Instant,
}

impl<'a, K: Key, V: Value> Steward<'a, K, V> {
    pub(super) async fn supply(&self) {
        let (engine, mut builder) = (self.engine, Builder::new(self.engine));
        let (mut retry, mut ceded) = (Retry { failures: 0, at: Instant::now() }, None);
        let (mut round, mut keeper) = self.next_round(0).await;
        loop {
            let outcome = match self.choose(&mut ceded).await {
                _ if Instant::now() < retry.at => None,
                Job::Load(image) => Some(("loaded", self.load(image).await)),
                Job::Publish(stamp) => Some(("stored", self.publish(stamp).await)),
                Job::Build => {
                    engine.gate.schedule.soon();
                    None
                }
                // Another node has done what this one failed at.
                Job::Wait if retry.failures > 0 && self.is_served().await => Some(("", Ok(()))),
                Job::Wait => None,
            };
            if let Some((what, outcome)) = outcome {
                self.note_job(what, outcome, &mut retry).await;
            }
            keeper &= self.desk.lock().await.keeper;
            tokio::select! {
                biased;
                () = engine.gate.schedule.next(), if keeper => {
                    if retry.failures == 0 && self.need_not_build(&mut ceded).await {
                        engine.gate.schedule.soon();
                    } else if note_build(engine, self.build(&mut builder).await) {
                        self.desk.lock().await.rest();
                    } else {
                        retry.at = Instant::now();
                    }
                }
                next = self.next_round(round) => (round, keeper) = next,
            }
        }
    }

    async fn next_round(&self, after: u64) -> (u64, bool) {
        self.rounds.until(|latest| (latest.0 > after).then_some(*latest)).await
    }

    async fn is_served(&self) -> bool {
        let whole = |image: &Image| image.lost().next().is_none();
        self.current(&*self.desk.lock().await).is_some_and(whole)
    }

    /// A node that has just met a gap does not know yet whether it is still the keeper, or whether
    /// the image has survived.
    async fn need_not_build(&self, ceded: &mut Option<u64>) -> bool {
        let visited = self.visit(&mut *self.desk.lock().await).await;
        let job = self.choose(ceded).await;
        visited.is_ok() && (matches!(job, Job::Load(_)) || !self.desk.lock().await.keeper)
    }

    /// `ceded` is the last damaged image for which this node let the others try first.
    async fn choose(&self, ceded: &mut Option<u64>) -> Job {
        let mut desk = self.desk.lock().await;
        let held = self.engine.gate.holding().filter(|held| held.standing != Standing::Behind);
        let image = self.current(&desk);
        let whole = image.filter(|image| image.lost().next().is_none());
        let is_newer = |image: &&Image| match held {
            Some(Holding { image: Some(asked), .. }) => image.id != asked,
            Some(Holding { stamp, .. }) => image.stamp.born_ms > stamp.born_ms,
            None => true,
        };
        if let Some(image) = whole.filter(is_newer) {
            return Job::Load(image.clone());
        }
        match (held, whole, image.map(|image| image.id)) {
            _ if !desk.keeper => {}
            (Some(Holding { standing: Standing::Bypassed, .. }), ..) => {}
            (Some(Holding { stamp, image: None, .. }), ..) => {
                if whole.is_none_or(|image| image.stamp.born_ms < stamp.born_ms) {
                    return Job::Publish(stamp);
                }
            }
            (_, Some(_), _) => {}
            // Another node may have a mirror to repair it from.
            (_, None, Some(damaged)) if ceded.replace(damaged) != Some(damaged) => desk.rest(),
            (_, None, _) => return Job::Build,
        }
        Job::Wait
    }

    async fn note_job(&self, what: &str, outcome: Result<(), Error>, retry: &mut Retry) {
        let failure = outcome.err().filter(|error| error.kind() != ErrorKind::Closed);
        let failure = failure.map(|error| format!("the filter could not be {what}: {error}"));
        if let Some(failure) = &failure {
            tracing::warn!(cache = %self.engine.name, "{failure}");
            let pause = backoff(TICK, Duration::from_secs(30), retry.failures, fastrand::f64());
            *retry = Retry { failures: retry.failures + 1, at: Instant::now() + pause };
            // A node that is waiting for the image may now build a filter of its own.
            let mut desk = self.desk.lock().await;
            if desk.keeper && (what == "stored" || retry.failures < 3) {
                desk.rest();
            }
        } else {
            retry.failures = 0;
        }
        self.engine.gate.report.lock().failure = failure;
    }

    /// Takes the store's image, with the events that it lacks.
    async fn load(&self, image: Image) -> Result<(), Error> {
        let (engine, options) = (self.engine, &self.engine.settings.filter);
        let handover = engine.gate.start_handover(image.stamp);
        let bypassed = self.replay(&handover, &image).await? || image.bypassed;
        let body = match options.mirror {
            true => Body::Mirror(self.copy(&handover, &image).await?),
            false => Body::Remote(Remote::new(Arc::new(image.clone()))),
        };
        catch_up(engine).await?;
        let age_ms = self.desk.lock().await.now_ms.saturating_sub(image.stamp.born_ms);
        engine.gate.schedule.after_load(Duration::from_millis(age_ms));
        if bypassed {
            engine.gate.schedule.after_strike();
        }
        if !options.agrees_with(image.recipe, image.keys()) {
            engine.gate.schedule.soon();
        }
        handover.finish(body, if bypassed { Standing::Bypassed } else { Standing::Sound })?;
        tracing::info!(cache = %engine.name, keys = image.keys(), "the filter was loaded");
        Ok(())
    }

    /// Collects the keys named between the image and the start of the handover. Gives whether an
    /// unannounced row was reported there.
    async fn replay(&self, handover: &Handover<'_>, image: &Image) -> Result<bool, Error> {
        let from = handover.from.as_ref().filter(|from| from.epoch == image.epoch());
        let from = from.ok_or_else(Handover::void)?;
        let (mut at, mut bypassed) = (Position { number: image.through, ..from.clone() }, false);
        while at.number < from.number {
            let events = match self.engine.store.read(&at).await? {
                Page::Events(events) if !events.is_empty() => events,
                _ => return Err(Error::new(ErrorKind::Store, "the feed has left it behind")),
            };
            at.number += events.len() as u64;
            for event in events {
                match event.change {
                    Change::Written(name) => handover.note(&name),
                    change => bypassed |= change == Change::Unannounced,
                }
            }
        }
        Ok(bypassed)
    }

    async fn copy(&self, handover: &Handover<'_>, image: &Image) -> Result<Filter, Error> {
        let empty = |sub: SubFilter| Ok((sub, allocate(sub, 0..sub.shape.splits())?));
        let mut parts = image.subs().map(empty).collect::<Result<Vec<_>, Error>>()?;
        for id in image.splits() {
            handover.check()?;
            let sealed = self.shelf.get(id).await?.filter(|it| image.accepts(id, it.version));
            let dense = &mut parts[id.sub as usize].1;
            sealed
                .and_then(|sealed| dense.set_split(id.split, &sealed.cells).ok())
                .ok_or_else(|| Error::new(ErrorKind::Store, "one of its splits is lost"))?;
        }
        Filter::from_dense(image.recipe, parts).map_err(Error::config)
    }

    /// Copies the mirror to the store, a split at a time, while it goes on taking events.
    async fn publish(&self, stamp: Stamp) -> Result<(), Error> {
        let gate = &self.engine.gate;
        let describe = |filter: &Filter, at: &Position| {
            let subs: Vec<_> = filter.sub_filters().map(|(sub, _)| sub).collect();
            Image::new(stamp, at, filter.recipe(), &subs)
        };
        let mut image = gate.with_mirror(stamp, describe).ok_or_else(Handover::void)??;
        let _drafted = self.draft(&image).await?;
        for id in image.splits() {
            let copy = gate.with_mirror(stamp, |filter, at| (cells(filter, id), at.number));
            let (cells, taken) = copy.ok_or_else(Handover::void)?;
            self.shelf.put(id, image.serial, &cells).await?;
            image.doubt = taken;
        }
        self.commit(image).await
    }

    /// Runs until it ends or another node becomes the keeper.
    async fn build(&self, builder: &mut Builder<'a, K, V>) -> Result<(), Error> {
        let born_ms = {
            let desk = self.desk.lock().await;
            let stored = desk.catalog.image.as_ref().map(|image| image.stamp);
            let known = stored.into_iter().chain(self.engine.gate.holding().map(|it| it.stamp));
            known.fold(desk.now_ms, |born_ms, stamp| born_ms.max(stamp.born_ms + 1))
        };
        let build = async {
            match self.engine.settings.filter.mirror {
                true => builder.mirror(born_ms).await,
                false => self.build_in_groups(builder, born_ms).await,
            }
        };
        tokio::select! {
            biased;
            outcome = build => outcome,
            () = self.rounds.until(|(_, keeper)| (!keeper).then_some(())) => {
                self.engine.gate.schedule.soon();
                Err(Handover::void())
            }
        }
    }

    /// Builds straight into the store, with one scan for each group of splits.
    async fn build_in_groups(
        &self,
        builder: &mut Builder<'a, K, V>,
        born_ms: u64,
    ) -> Result<(), Error> {
        let Draft { handover, recipe, sub, mut splits, mut cells } =
            builder.start(born_ms, self.engine.settings.filter.build_memory).await?;
        let from = handover.from.as_ref().ok_or_else(Handover::void)?;
        let mut image = Image::new(handover.stamp, from, recipe, &[sub])?;
        let _drafted = self.draft(&image).await?;
        loop {
            for split in splits.clone() {
                let id = SplitId { image: image.id, sub: 0, split };
                self.shelf.put(id, image.serial, cells.split(split)).await?;
            }
            drop(cells);
            splits = splits.end..sub.shape.splits().min(splits.end + splits.len() as u32);
            if splits.is_empty() {
                break;
            }
            cells = allocate(sub, splits.clone())?;
            builder.scan(&handover, &mut cells).await?;
        }
        catch_up(self.engine).await?;
        self.pin_collected(&handover, &mut image).await?;
        self.commit(image.clone()).await?;
        handover.finish(Body::Remote(Remote::new(Arc::new(image))), Standing::Sound)?;
        tracing::info!(cache = %self.engine.name, keys = sub.keys, "the filter is ready");
        Ok(())
    }

    /// Adds the keys written during the scans, which the feed may have dropped by now. A second
    /// pass takes those written during the first.
    async fn pin_collected(&self, handover: &Handover<'_>, image: &mut Image) -> Result<(), Error> {
        for _ in 0..2 {
            let (keys, through) = handover.take()?;
            for keys in keys.chunks(PAGE_LENGTH) {
                let mut excerpt = Excerpt::fetch(self.shelf, image, keys).await?;
                for key in keys {
                    if excerpt.knows(*key) {
                        excerpt.filter.pin(*key);
                    }
                }
                image.serial += 1;
                excerpt.store(self.shelf, image).await?;
            }
            image.through = through.ok_or_else(Handover::void)?.number;
            image.doubt = image.through;
        }
        Ok(())
    }

    /// Lists the image as litter before any of it is written, in case it is never finished.
    async fn draft(&self, image: &Image) -> Result<Drafted<'_>, Error> {
        let mut desk = self.desk.lock().await;
        *self.draft.lock() = Some(image.id);
        let (drafted, mut catalog) = (Drafted(&self.draft), desk.catalog.clone());
        catalog.discard(image, 0);
        self.save(&mut desk, catalog).await.map(|()| drafted)
    }

    async fn commit(&self, image: Image) -> Result<(), Error> {
        let mut desk = self.desk.lock().await;
        let mut catalog = desk.without_image();
        catalog.litter.retain(|litter| litter.id != image.id);
        catalog.image = Some(image);
        desk.tallies = Default::default();
        self.save(&mut desk, catalog).await
    }
}

/// Keeps the sweep away from a draft.
struct Drafted<'a>(&'a parking_lot::Mutex<Option<u64>>);

impl Drop for Drafted<'_> {
    fn drop(&mut self) {
        *self.0.lock() = None;
    }
}
