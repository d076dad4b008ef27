//! Where a node's filter comes from, cheapest first: the store's image, or a scan by the keeper.
//! The keeper's mirror, in turn, is where a missing image comes from.

use std::sync::Arc;

use seawall_filter::{Filter, SubFilter};
use tokio::time::{Duration, Instant};

use super::maintain::cells;
use super::scan::{Builder, Draft, allocate};
use super::{FilterSync, Round, TICK};
use crate::feed::{Change, FeedPosition};
use crate::filter::gate::{Body, Handover, LiveFilter, Remote, Soundness};
use crate::filter::store::{FetchedBlocks, GenerationId, Image, SplitId};
use crate::jitter::backoff;
use crate::store::{FeedPage, PAGE_LENGTH};
use crate::{Error, ErrorKind, Key, Value};

enum Job {
    Load(Image),
    Publish(GenerationId),
    Build,
    /// Nothing, or a build if one is due.
    Wait,
}

/// Which way a filter is being moved between this node and the store.
#[derive(PartialEq)]
enum Transfer {
    Load,
    Publish,
}

/// Spaces out the tries at a job that keeps failing.
struct Retry {
    failures: u32,
    at: Instant,
}

impl<'a, K: Key, V: Value> FilterSync<'a, K, V> {
    pub(super) async fn acquire(&self) {
        let (upkeep, mut builder) = (self.upkeep, Builder::new(self.upkeep));
        let (mut retry, mut ceded) = (Retry { failures: 0, at: Instant::now() }, None);
        let mut round = self.next_round(0).await;
        loop {
            match self.choose(&mut ceded).await {
                _ if Instant::now() < retry.at => {}
                Job::Load(image) => {
                    self.note_transfer(Transfer::Load, self.load(image).await, &mut retry).await;
                }
                Job::Publish(generation) => {
                    let outcome = self.publish(generation).await;
                    self.note_transfer(Transfer::Publish, outcome, &mut retry).await;
                }
                Job::Build => upkeep.gate.schedule.soon(),
                // Another node has done what this one failed at.
                Job::Wait if retry.failures > 0 && self.has_whole_image().await => {
                    self.forget_failures(&mut retry);
                }
                Job::Wait => {}
            }
            round.keeper &= self.view.lock().await.keeper;
            tokio::select! {
                biased;
                () = upkeep.gate.schedule.next(), if round.keeper => {
                    if retry.failures == 0 && self.need_not_build(&mut ceded).await {
                        upkeep.gate.schedule.soon();
                    } else if upkeep.note_build(self.build(&mut builder).await) {
                        self.view.lock().await.step_down();
                    } else {
                        retry.at = Instant::now();
                    }
                }
                next = self.next_round(round.number) => round = next,
            }
        }
    }

    async fn next_round(&self, after: u64) -> Round {
        self.rounds.until(|latest| (latest.number > after).then_some(*latest)).await
    }

    async fn has_whole_image(&self) -> bool {
        let whole = |image: &Image| image.lost().next().is_none();
        self.current(&*self.view.lock().await).is_some_and(whole)
    }

    /// A node that has just met a gap does not know yet whether it is still the keeper, or whether
    /// the image has survived.
    async fn need_not_build(&self, ceded: &mut Option<u64>) -> bool {
        let visited = self.visit(&mut *self.view.lock().await).await;
        let job = self.choose(ceded).await;
        visited.is_ok() && (matches!(job, Job::Load(_)) || !self.view.lock().await.keeper)
    }

    /// `ceded` is the last damaged image for which this node let the others try first.
    async fn choose(&self, ceded: &mut Option<u64>) -> Job {
        let mut view = self.view.lock().await;
        let held =
            self.upkeep.gate.live_filter().filter(|held| held.soundness != Soundness::Behind);
        let image = self.current(&view);
        let epoch = self.upkeep.feed.health.last_epoch();
        if image.is_none() && view.catalog.image.as_ref().is_some_and(|it| it.epoch() == epoch) {
            // The keeper is about to carry it over a rollback.
            return Job::Wait;
        }
        let whole = image.filter(|image| image.lost().next().is_none());
        let is_newer = |image: &&Image| match held {
            Some(LiveFilter { image: Some(asked), .. }) => image.id != asked,
            Some(LiveFilter { generation, .. }) => image.generation.born_ms > generation.born_ms,
            None => true,
        };
        if let Some(image) = whole.filter(is_newer) {
            return Job::Load(image.clone());
        }
        match (held, whole, image.map(|image| image.id)) {
            _ if !view.keeper => {}
            (Some(LiveFilter { soundness: Soundness::Bypassed, .. }), ..) => {}
            (Some(LiveFilter { generation, image: None, .. }), ..) => {
                if whole.is_none_or(|image| image.generation.born_ms < generation.born_ms) {
                    return Job::Publish(generation);
                }
            }
            (_, Some(_), _) => {}
            // Another node may have a mirror to repair it from.
            (_, None, Some(damaged)) if ceded.replace(damaged) != Some(damaged) => view.step_down(),
            (_, None, _) => return Job::Build,
        }
        Job::Wait
    }

    async fn note_transfer(
        &self,
        transfer: Transfer,
        outcome: Result<(), Error>,
        retry: &mut Retry,
    ) {
        let Some(error) = outcome.err().filter(|error| error.kind() != ErrorKind::Closed) else {
            return self.forget_failures(retry);
        };
        let failure = match transfer {
            Transfer::Load => format!("the filter could not be loaded: {error}"),
            Transfer::Publish => format!("the filter could not be stored: {error}"),
        };
        tracing::warn!(cache = %self.upkeep.cache, "{failure}");
        let pause = backoff(TICK, Duration::from_secs(30), retry.failures, fastrand::f64());
        *retry = Retry { failures: retry.failures + 1, at: Instant::now() + pause };
        // By stepping down, the keeper lets a node that is waiting for the image build its own.
        let mut view = self.view.lock().await;
        if view.keeper && (transfer == Transfer::Publish || retry.failures < 3) {
            view.step_down();
        }
        self.upkeep.gate.report.lock().failure = Some(failure);
    }

    fn forget_failures(&self, retry: &mut Retry) {
        retry.failures = 0;
        self.upkeep.gate.report.lock().failure = None;
    }

    /// Takes the store's image, with the events that it lacks.
    async fn load(&self, image: Image) -> Result<(), Error> {
        let (upkeep, options) = (self.upkeep, &self.upkeep.options);
        let handover = upkeep.gate.start_handover(image.generation);
        let bypassed = self.replay(&handover, &image).await? || image.bypassed;
        let body = match options.mirror {
            true => Body::Mirror(self.download(&handover, &image).await?),
            false => Body::Remote(Remote::new(Arc::new(image.clone()))),
        };
        upkeep.catch_up().await?;
        let age_ms = self.view.lock().await.now_ms.saturating_sub(image.generation.born_ms);
        upkeep.gate.schedule.after_load(Duration::from_millis(age_ms));
        if bypassed {
            upkeep.gate.schedule.after_bypass();
        }
        if !options.agrees_with(image.recipe, image.keys()) {
            upkeep.gate.schedule.soon();
        }
        handover.finish(body, if bypassed { Soundness::Bypassed } else { Soundness::Sound })?;
        tracing::info!(cache = %upkeep.cache, keys = image.keys(), "the filter was loaded from Redis");
        Ok(())
    }

    /// Collects the keys named between the image and the start of the handover. Gives whether an
    /// event there says that the image may lack rows.
    async fn replay(&self, handover: &Handover<'_>, image: &Image) -> Result<bool, Error> {
        let from = handover.from.as_ref().filter(|from| from.position.epoch == image.epoch());
        let from = from.ok_or_else(Handover::void)?;
        let (mut at, mut bypassed) = (from.at(image.through), false);
        while at.position.number < from.position.number {
            let events = match self.upkeep.feed.store.read(&at).await? {
                FeedPage::Events(events) if !events.is_empty() => events,
                _ => return Err(Error::new(ErrorKind::Store, "the feed has left it behind")),
            };
            at.position.number += events.len() as u64;
            for event in events {
                match event.change {
                    Change::Written(name) => handover.note(&name),
                    change => bypassed |= change.bypasses_filter(),
                }
            }
        }
        Ok(bypassed)
    }

    async fn download(&self, handover: &Handover<'_>, image: &Image) -> Result<Filter, Error> {
        let empty = |sub: SubFilter| Ok((sub, allocate(sub, 0..sub.shape.splits())?));
        let mut parts = image.subs().map(empty).collect::<Result<Vec<_>, Error>>()?;
        for id in image.splits() {
            handover.check()?;
            let sealed = self.store.get(id).await?.filter(|it| image.accepts(id, it.version));
            let dense = &mut parts[id.sub as usize].1;
            sealed
                .and_then(|sealed| dense.set_split(id.split, &sealed.cells).ok())
                .ok_or_else(|| Error::new(ErrorKind::Store, "one of its splits is lost"))?;
        }
        Filter::from_dense(image.recipe, parts).map_err(Error::config)
    }

    /// Copies the mirror to the store, a split at a time, while it goes on taking events.
    async fn publish(&self, generation: GenerationId) -> Result<(), Error> {
        let gate = &self.upkeep.gate;
        let describe = |filter: &Filter, at: FeedPosition| {
            let subs: Vec<_> = filter.sub_filters().map(|(sub, _)| sub).collect();
            Image::new(generation, at, filter.recipe(), &subs)
        };
        let mut image = gate.with_mirror(generation, describe).ok_or_else(Handover::void)??;
        let _drafted = self.draft(&image).await?;
        for id in image.splits() {
            let split = gate.with_mirror(generation, |filter, at| (cells(filter, id), at.number));
            let (cells, taken) = split.ok_or_else(Handover::void)?;
            self.store.put(id, image.serial, &cells).await?;
            image.doubt = taken;
        }
        self.commit(image).await
    }

    /// Runs until it ends or another node becomes the keeper.
    async fn build(&self, builder: &mut Builder<'a, K, V>) -> Result<(), Error> {
        let born_ms = {
            let view = self.view.lock().await;
            let stored = view.catalog.image.as_ref().map(|image| image.generation);
            let known =
                stored.into_iter().chain(self.upkeep.gate.live_filter().map(|it| it.generation));
            known.fold(view.now_ms, |born_ms, generation| born_ms.max(generation.born_ms + 1))
        };
        let build = async {
            match self.upkeep.options.mirror {
                true => builder.mirror(born_ms).await,
                false => self.build_in_groups(builder, born_ms).await,
            }
        };
        tokio::select! {
            biased;
            outcome = build => outcome,
            () = self.rounds.until(|round| (!round.keeper).then_some(())) => {
                self.upkeep.gate.schedule.soon();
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
            builder.start(born_ms, self.upkeep.options.build_memory).await?;
        let from = handover.from.as_ref().ok_or_else(Handover::void)?;
        let mut image = Image::new(handover.generation, from.position, recipe, &[sub])?;
        let _drafted = self.draft(&image).await?;
        loop {
            for split in splits.clone() {
                let id = SplitId { image: image.id, sub: 0, split };
                self.store.put(id, image.serial, cells.split(split)).await?;
            }
            drop(cells);
            splits = splits.end..sub.shape.splits().min(splits.end + splits.len() as u32);
            if splits.is_empty() {
                break;
            }
            cells = allocate(sub, splits.clone())?;
            builder.scan(&handover, &mut cells).await?;
        }
        self.upkeep.catch_up().await?;
        self.pin_collected(&handover, &mut image).await?;
        self.commit(image.clone()).await?;
        handover.finish(Body::Remote(Remote::new(Arc::new(image))), Soundness::Sound)?;
        tracing::info!(cache = %self.upkeep.cache, keys = sub.keys, "the filter is ready");
        Ok(())
    }

    /// Adds the keys written during the scans, which the feed may have dropped by now. A second
    /// pass takes those written during the first.
    async fn pin_collected(&self, handover: &Handover<'_>, image: &mut Image) -> Result<(), Error> {
        for _ in 0..2 {
            let (keys, through) = handover.take()?;
            for keys in keys.chunks(PAGE_LENGTH) {
                let mut fetched = FetchedBlocks::fetch(self.store, image, keys).await?;
                for key in keys {
                    if fetched.knows(*key) {
                        fetched.filter.pin(*key);
                    }
                }
                image.serial += 1;
                fetched.store(self.store, image).await?;
            }
            image.through = through.ok_or_else(Handover::void)?.position.number;
            image.doubt = image.through;
        }
        Ok(())
    }

    /// Lists the image as garbage before any of it is written, in case it is never finished.
    async fn draft(&self, image: &Image) -> Result<Drafted<'_>, Error> {
        let mut view = self.view.lock().await;
        *self.draft.lock() = Some(image.id);
        let (drafted, mut catalog) = (Drafted(&self.draft), view.catalog.clone());
        catalog.discard(image, 0);
        self.save(&mut view, catalog).await.map(|()| drafted)
    }

    async fn commit(&self, mut image: Image) -> Result<(), Error> {
        image.padded = self.upkeep.feed.store.padded();
        let mut view = self.view.lock().await;
        let mut catalog = view.without_image();
        catalog.garbage.retain(|garbage| garbage.id != image.id);
        catalog.image = Some(image);
        view.tallies = Default::default();
        self.save(&mut view, catalog).await
    }
}

/// Keeps the sweep away from a draft.
struct Drafted<'a>(&'a parking_lot::Mutex<Option<u64>>);

impl Drop for Drafted<'_> {
    fn drop(&mut self) {
        *self.0.lock() = None;
    }
}
