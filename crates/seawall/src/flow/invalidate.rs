//! Invalidation: an `end` with no value, and its replay when the store did not hear it.

use std::sync::Arc;

use tracing::{Instrument, debug_span};

use super::{Engine, together};
use crate::defence::backlog::Owed;
use crate::defence::echo::Echo;
use crate::key::Name;
use crate::stats::Count;
use crate::store::{Change, Epoch, PAGE_LENGTH, Slot};
use crate::{Error, ErrorKind, Key, Value};

impl<K: Key, V: Value> Engine<K, V> {
    pub(crate) async fn invalidate(self: &Arc<Self>, names: Vec<Name>) -> Result<(), Error> {
        self.check_open()?;
        self.counters.add(Count::Invalidations, names.len() as u64);
        names.iter().for_each(|name| self.echoes.add(Echo::Key(name.clone())));
        let engine = self.clone();
        let span = debug_span!("invalidate", cache = self.name, keys = names.len());
        self.detach(async move { engine.drop_keys(&names).await }).instrument(span).await
    }

    pub(crate) async fn clear(self: &Arc<Self>) -> Result<(), Error> {
        self.check_open()?;
        self.echoes.add(Echo::Clear);
        let engine = self.clone();
        self.detach(async move { engine.drop_all().await }).await
    }

    pub(crate) async fn drop_keys(&self, names: &[Name]) -> Result<(), Error> {
        let mut outcome = Ok(());
        for (name, shared) in names.iter().zip(self.share(names).await) {
            if let Err(error) = shared {
                outcome = Err(self.owe(std::slice::from_ref(name), &error));
            }
            self.apply(&Change::Written(name.clone()));
        }
        self.revision.changed();
        outcome
    }

    pub(crate) async fn drop_all(&self) -> Result<(), Error> {
        self.share_clear().await.map_err(|error| {
            self.backlog.add_clear();
            self.reset();
            not_shared(&error)
        })
    }

    /// Tries once to tell the store what it has missed. True if nothing is owed any more.
    pub(crate) async fn replay(&self) -> bool {
        match self.backlog.owed() {
            Some((Owed::Clear, ticket)) if self.share_clear().await.is_ok() => {
                self.backlog.settle_clear(ticket);
            }
            Some((Owed::Keys(names), ticket)) => {
                let shared = names.iter().zip(self.share(&names).await);
                for (name, _) in shared.filter(|(_, shared)| shared.is_ok()) {
                    self.backlog.settle(name, ticket);
                }
            }
            _ => {}
        }
        self.replay_tags().await && self.backlog.owed().is_none()
    }

    /// Queues the keys for replay, and gives the error that says so.
    pub(super) fn owe(&self, names: &[Name], cause: &Error) -> Error {
        names.iter().for_each(|name| self.backlog.add(name));
        not_shared(cause)
    }

    /// The epoch to change the store in. A node that is out of touch tries the store first.
    pub(super) async fn reach_store(&self) -> Result<Epoch, Error> {
        match self.contact.epoch(self.clock.now()) {
            Some(epoch) => Ok(epoch),
            None if self.contact.catch_up().await => Ok(self.contact.last_epoch()),
            None => Err(self.out_of_touch()),
        }
    }

    pub(super) fn out_of_touch(&self) -> Error {
        Error::new(ErrorKind::Store, "the store cannot be reached").retry_in(self.settings.max_lag)
    }

    /// Drops each key's entry from the store and names it in the feed.
    async fn share(&self, names: &[Name]) -> Vec<Result<(), Error>> {
        let epoch = match self.reach_store().await {
            Ok(epoch) => epoch,
            Err(error) => return vec![Err(error); names.len()],
        };
        let mut outcomes = Vec::with_capacity(names.len());
        for page in names.chunks(PAGE_LENGTH) {
            let dropped = together(page.iter().map(|name| async move {
                self.store.end(&Slot { name: name.clone(), epoch }, 0, None).await
            }))
            .await;
            // A list reads a row as soon as the feed names it, and must not find the old one here.
            page.iter().for_each(|name| self.forget(name));
            // Even if a key's own shard is down, the other nodes can drop their copies.
            let changes: Vec<_> = page.iter().cloned().map(Change::Written).collect();
            let announced = self.store.append(self.node, &changes, None).await;
            page.iter().for_each(|name| self.distrust_copies(name));
            outcomes.extend(dropped.into_iter().map(|dropped| dropped.and(announced.clone())));
        }
        outcomes
    }

    async fn share_clear(&self) -> Result<(), Error> {
        self.store.clear().await?;
        if self.alone {
            self.contact.enter(self.store.join().await?.epoch);
        }
        // Catching up meets the new epoch as a gap, which resets this node.
        if self.alone || !self.contact.catch_up().await {
            self.reset();
        }
        Ok(())
    }
}

pub(super) fn not_shared(cause: &Error) -> Error {
    let message = format!("the change holds on this node but is not yet shared: {cause}");
    Error::new(ErrorKind::Store, message).retry_in(cause.retry_after().unwrap_or_default())
}
