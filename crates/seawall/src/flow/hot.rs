//! A hot key's way to the store: to each copy in turn, and home only when that fails.
//!
//! A copy stands in for a fresh entry and nothing else. Leases, stale values and refreshes belong
//! to the home key, so no copy can cause a query.

use std::sync::Arc;
use std::time::Duration;

use super::Engine;
use super::fetch::Errand;
use crate::clock::Moment;
use crate::entry::Entry;
use crate::key::{Name, Named};
use crate::store::copies::{Copied, CopyStore, Place};
use crate::store::{Record, Slot};
use crate::{Consistency, Error, ErrorKind, HotKey, Key, MAX_DECLARED_KEYS, Source, Value};

pub(super) enum Spread {
    Found(Record),
    /// Ask the home key, and make copies of its answer with this place.
    Missing(Place),
    Home,
}

impl<K: Key, V: Value> Engine<K, V> {
    pub(crate) fn declare_hot(&self, keys: &[K]) -> Result<(), Error> {
        if keys.len() > MAX_DECLARED_KEYS {
            let count = keys.len();
            let message =
                format!("{count} keys are declared hot, and the limit is {MAX_DECLARED_KEYS}");
            return Err(Error::new(ErrorKind::TooLarge, message));
        }
        let keys = keys.iter().map(|key| Ok(Named::new(key.clone())?.key));
        self.heat.declare(keys.collect::<Result<_, Error>>()?);
        Ok(())
    }

    pub(super) fn hot_keys(&self) -> Vec<HotKey> {
        let now = self.clock.now();
        let mut list = self.heat.list(now);
        for hot in list.iter_mut().filter(|hot| self.copies.in_use(&hot.key, now)) {
            hot.copies = self.copy_store().map_or(0, CopyStore::primaries);
        }
        list
    }

    pub(super) async fn read_copy(&self, errand: &Errand<K, V>) -> Spread {
        let Named { key, name } = &errand.key;
        let Some(store) = self.copy_store().filter(|_| self.heat.is_hot(key)) else {
            return Spread::Home;
        };
        // A refresh needs the lease, and a key that the local tier keeps is not asked for again.
        if errand.replace.is_some() || self.local.get(key).is_some() {
            return Spread::Home;
        }
        let Some((turn, place)) = self.copies.worth_reading(name, self.heard(), self.clock.now())
        else {
            return Spread::Home;
        };
        match store.read_copy(name, turn).await {
            Some(copy) if self.copies.believes(name, copy.place, self.heard()) => {
                Spread::Found(copy.record)
            }
            _ => {
                self.layers.owe_store(1);
                Spread::Missing(place)
            }
        }
    }

    /// A copy is not kept locally. If a failover has made it wrong, it is so only while it lives.
    pub(super) fn land_copy(
        self: &Arc<Self>,
        errand: Errand<K, V>,
        entry: Entry<V>,
        source: Source,
    ) {
        errand.pilot.land(entry, source, |_| ());
    }

    /// Copies what the home key said to a call that was sent at `sent`, in the background.
    pub(super) fn make_copies(
        self: &Arc<Self>,
        slot: &Slot,
        place: Place,
        record: &Record,
        sent: Moment,
    ) {
        let now = self.clock.now();
        let taken = now.since(sent).as_millis() as i64;
        let life = record.fresh_ms.min(self.settings.max_lag.as_millis() as i64) - taken;
        if life <= 0 || place.epoch != slot.epoch || !self.copies.may_make(&slot.name, now) {
            return;
        }
        let copy = Copied { place, record: record.clone().after(taken) };
        let (engine, name) = (self.clone(), slot.name.clone());
        self.spawn(async move {
            let Some(store) = engine.copy_store() else { return };
            engine.layers.owe_store(store.primaries());
            store.write_copies(&name, &copy, Duration::from_millis(life as u64)).await;
        });
    }

    /// This node has named the key in the feed, or may have. Until it has read that event back, it
    /// cannot tell an old copy from a new one.
    pub(super) fn distrust_copies(&self, name: &Name) {
        if self.copies.changed(name, self.clock.now()) {
            self.flights.fence(name);
        }
    }

    fn copy_store(&self) -> Option<&dyn CopyStore> {
        let wanted =
            self.settings.hot_keys.copies && self.settings.consistency != Consistency::Strict;
        self.store.copies().filter(|_| wanted)
    }

    /// The time up to which this node has read the feed.
    fn heard(&self) -> Moment {
        Moment(
            self.contact.trusted_until().0.saturating_sub(self.settings.max_lag.as_nanos() as i64),
        )
    }
}
