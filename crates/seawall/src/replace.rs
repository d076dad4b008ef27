//! Replacing a running cache with one of other settings, on a node that has no store.
//!
//! **Prevents** a change of settings from emptying the cache, and a write that is still under way in the
//! old cache from being missed by the new.
//!
//! **Invariant:** whatever the old cache acknowledges has reached its heir. The two either share the
//! state that it changed, or the heir is told first.
//!
//! **Cost:** a change pays one look at whether there is an heir.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use crate::backend::Backend;
use crate::clock::Clock;
use crate::entry::codec::Codec;
use crate::feed::listeners::Listeners;
use crate::feed::{Change, Epoch, Event};
use crate::filter::gate::{Gate, Soundness};
use crate::hot_keys::detector::HotSet;
use crate::key::Name;
use crate::lists::revision::ChangeCounter;
use crate::local::memory::Memory;
use crate::safeguard::Safeguard;
use crate::settings::Settings;
use crate::write::invalidate::Invalidator;
use crate::{Error, FilterOptions, Key, Value};

/// What a cache shares with a successor of the same identity.
pub(crate) struct Estate<K, V> {
    pub(crate) settings: Settings,
    pub(crate) backend: Backend,
    pub(crate) clock: Clock,
    pub(crate) memory: Arc<Memory<K, V>>,
    pub(crate) hot: Arc<HotSet<K>>,
    pub(crate) changes: Arc<ChangeCounter>,
    pub(crate) gate: Arc<Gate>,
}

impl<K: Key, V: Value> Estate<K, V> {
    pub(crate) fn suits(&self, new: &Settings) -> bool {
        (&self.settings.identity, self.settings.computed) == (&new.identity, new.computed)
    }

    /// The gate, if the successor would build the same filter.
    pub(crate) fn gate_for(&self, new: &FilterOptions, listable: bool) -> Option<Arc<Gate>> {
        let is_same = self.settings.filter.makes_same_filter(new)
            && self.gate.is_enabled() == (new.enabled && listable);
        is_same.then(|| self.gate.clone())
    }
}

/// A successor, as the cache before it sees it.
pub(crate) trait Heir: Send + Sync {
    fn hear<'a>(&'a self, changes: &'a [Change]) -> BoxFuture<'a, Result<(), Error>>;

    /// The old cache has been cleared, and has begun this epoch.
    fn hear_clear(&self, epoch: Epoch) -> BoxFuture<'_, Result<(), Error>>;
}

pub(crate) struct Successor<K, V> {
    pub(crate) invalidator: Arc<Invalidator<K, V>>,
    pub(crate) shares_memory: bool,
    pub(crate) shares_gate: bool,
}

impl<K: Key, V: Value> Heir for Successor<K, V> {
    fn hear<'a>(&'a self, changes: &'a [Change]) -> BoxFuture<'a, Result<(), Error>> {
        let (new, Listeners { gate, feed, .. }) = (&self.invalidator, &*self.invalidator.listeners);
        let heard = async move {
            if !Safeguard::HeirHearsChanges.holds() {
                return Ok(());
            }
            if self.shares_memory {
                for change in changes.iter().filter(|_| !self.shares_gate) {
                    if !matches!(change, Change::Tally(_)) {
                        gate.on_events(&[Event { node: feed.node, change: change.clone() }]);
                    }
                }
                return feed.tell_heir(changes).await;
            }
            let keys =
                Vec::from_iter(changes.iter().filter_map(Change::name).map(|it| Name::from(&**it)));
            new.drop_keys(&keys).await?;
            for change in changes {
                match change {
                    Change::Tag(tag) if new.uses_tags => {
                        new.drop_tags(std::slice::from_ref(tag)).await?;
                    }
                    Change::SoftClear(flaw) => new.share_soft_clear(*flaw).await?,
                    _ => {}
                }
            }
            Ok(())
        };
        heard.boxed()
    }

    fn hear_clear(&self, epoch: Epoch) -> BoxFuture<'_, Result<(), Error>> {
        let Listeners { gate, feed, .. } = &*self.invalidator.listeners;
        if !self.shares_memory {
            return self.invalidator.drop_all().boxed();
        }
        feed.health.enter(epoch);
        gate.open(Soundness::Behind);
        gate.schedule.soon();
        feed.tell_heir_of_clear(epoch).boxed()
    }
}

impl<K: Key, V: Value> Memory<K, V> {
    /// Gives each entry no more time than the codec's TTLs allow. It holds the key's flight meanwhile,
    /// as a load would, so that it cannot bring back what a change has dropped.
    pub(crate) fn shorten_lives(&self, codec: &Codec<K, V>) {
        for (key, entry) in self.entries.all() {
            if codec.shortened(&key, &entry).is_none() {
                continue;
            }
            let Some(hold) = self.flights.join(&key.canonical().into()).and_then(|it| it.guard)
            else {
                continue;
            };
            hold.withdraw(|| {
                if let Some(mut entry) = self.entries.get(&key) {
                    entry.life = codec.shortened(&key, &entry).unwrap_or(entry.life);
                    self.entries.keep(&key, entry);
                }
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use futures_util::{StreamExt, stream};
    use parking_lot::Mutex;
    use seawall_testkit::pause;

    use super::*;
    use crate::simulation::on_paused_time;
    use crate::{Cache, KeyScan, Origin, OriginError, Written};

    #[derive(Clone, Default)]
    struct Table(Arc<Mutex<BTreeMap<u64, String>>>);

    impl Origin<u64, String> for Table {
        async fn load(&self, key: &u64) -> Result<Option<String>, OriginError> {
            Ok(self.0.lock().get(key).cloned())
        }

        fn keys(&self) -> Option<KeyScan<'_, u64>> {
            Some(stream::once(async { Ok(self.0.lock().keys().copied().collect()) }).boxed())
        }
    }

    /// What each successor reads after a late write through the old cache. The first has
    /// another identity, and the second only another filter.
    fn after_a_late_write() -> [Option<String>; 2] {
        [("new", 1), ("", 2)].map(|(identity, key)| {
            on_paused_time(async {
                let table = Table::default();
                table.0.lock().insert(1, "v1".into());
                let old = Cache::builder("rows", table.clone()).build().await.unwrap();
                let commit = async {
                    table.0.lock().insert(key, "late".into());
                    Ok(Written::Unread)
                };
                let replace = async {
                    pause(100).await;
                    let filter = FilterOptions::default().trust(true).verify_rate(0.0);
                    let new =
                        Cache::builder("rows", table.clone()).identity(identity).filter(filter);
                    let new = new.replacing(&old).build().await.unwrap();
                    pause(100).await;
                    new.get(&key).await.unwrap();
                    new
                };
                let new = replace.await;
                old.write_with(&key, commit).await.unwrap();
                new.get(&key).await.unwrap().as_deref().cloned()
            })
        })
    }

    #[test]
    fn a_late_write_through_the_old_cache_reaches_its_successor() {
        assert_eq!(after_a_late_write(), [Some("late".into()), Some("late".into())]);
        let unheard = Safeguard::HeirHearsChanges.removed(after_a_late_write);
        assert_eq!(unheard, [Some("v1".into()), None]);
    }
}
