//! What a change does to this node, whether it was made here or read from the feed.

use std::sync::Arc;
use std::time::Duration;

use super::Engine;
use crate::defence::gate::{Evidence, Standing};
use crate::key::Name;
use crate::policy::rules::Rule;
use crate::store::Change;
use crate::{Key, Value};

/// How long the announcement of a row may trail its commit.
const GRACE: Duration = Duration::from_secs(2);

impl<K: Key, V: Value> Engine<K, V> {
    pub(crate) fn apply(&self, change: &Change) {
        match change {
            Change::Written(name) => {
                self.gate.add(name);
                self.forget(name);
            }
            Change::Deleted(name) => self.forget(name),
            Change::Unannounced if self.gate.open(Standing::Bypassed) => {
                tracing::warn!(
                    cache = %self.name,
                    "a row was inserted without a write or invalidation through Seawall; the gate \
                     is open until the filter is rebuilt"
                );
                self.gate.schedule.after_strike();
            }
            // A tag takes effect by its place in the feed, which `Tags::hear` knows.
            Change::Unannounced | Change::Tag(_) => {}
            Change::Rebuild => self.gate.schedule.now(),
            Change::Tally(tally) => self.gate.tally(tally),
        }
    }

    /// Any change may have been missed.
    pub(crate) fn reset(&self) {
        self.gate.open(Standing::Behind);
        self.flights.fence_all();
        if self.local.clear() {
            let local = self.local.clone();
            self.runtime.spawn_blocking(move || local.sweep());
        }
        self.flights.fence_all();
        self.revision.changed();
        self.gate.schedule.soon();
    }

    /// The first fence stops a flight from putting the old value back. The second stops one that
    /// began in between, and took the local copy along to show to its readers.
    pub(super) fn forget(&self, name: &str) {
        let fence = || Rule::EventFencesFlight.holds().then(|| self.flights.fence(name));
        fence();
        if let Ok(key) = K::parse(name) {
            self.local.remove(&key);
        }
        fence();
    }

    /// A row exists. If the gate would have rejected it and nothing announces it soon, the gate
    /// cannot be trusted with any other key either.
    pub(super) fn note_found(self: &Arc<Self>, name: &Name, evidence: &Evidence) {
        if !self.gate.found(name, evidence) {
            return;
        }
        let (engine, name) = (self.clone(), name.clone());
        self.runtime.spawn(self.closed.clone().run_until_cancelled_owned(async move {
            tokio::time::sleep(GRACE).await;
            if engine.gate.convict(&name) {
                engine.apply(&Change::Unannounced);
                // The node that has to rebuild the filter may be another.
                while engine.store.append(engine.node, &[Change::Unannounced], None).await.is_err()
                {
                    tokio::time::sleep(GRACE).await;
                }
            }
        }));
    }
}
