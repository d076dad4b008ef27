//! All that a node remembers about rows, and the one way to make it forget.

use std::sync::Arc;

use super::{Local, Resident};
use crate::computed::Holders;
use crate::entry::Entry;
use crate::hot_keys::detector::HotSet;
use crate::packed::Packing;
use crate::read::decide::Candidate;
use crate::read::failures::Failures;
use crate::read::flight::Flights;
use crate::safeguard::Safeguard;
use crate::settings::Settings;
use crate::soft_clears::{SoftClearSnapshot, SoftClears};
use crate::tags::{TagSnapshot, Tags};
use crate::tasks::Tasks;
use crate::write::rules::Rule;
use crate::{Key, Value};

/// These lie together because a change must reach all of them, and because a hit then finds what it
/// needs behind one pointer.
pub(crate) struct Memory<K, V> {
    pub(crate) entries: Local<K, V>,
    /// The loads under way, whose results may become entries.
    pub(crate) flights: Arc<Flights<V>>,
    /// Those of them that are waiting for a caller's computation.
    pub(crate) holders: Holders<V>,
    pub(crate) failures: Failures,
    /// The invalidated tags, which make entries void without removing them.
    pub(crate) tags: Tags,
    pub(crate) soft_clears: SoftClears,
}

/// What the node had heard just before it asked the origin.
#[derive(Clone, Copy)]
pub(crate) struct Snapshot {
    pub(crate) tags: TagSnapshot,
    pub(crate) soft_clears: SoftClearSnapshot,
}

impl<K: Key, V: Value> Memory<K, V> {
    pub(crate) fn new(
        settings: &Settings,
        hot: Arc<HotSet<K>>,
        packing: Option<Packing<V>>,
    ) -> Self {
        Self {
            entries: Local::new(settings.local_memory, hot, packing),
            flights: Flights::new(),
            holders: Holders::new(),
            failures: Failures::default(),
            tags: Tags::default(),
            soft_clears: SoftClears::default(),
        }
    }

    pub(crate) fn snapshot(&self) -> Snapshot {
        Snapshot { tags: self.tags.snapshot(), soft_clears: self.soft_clears.snapshot() }
    }

    /// Whether one of the entry's tags has been invalidated since it was loaded.
    #[inline]
    fn is_void(&self, entry: &Entry<V>) -> bool {
        entry.tagged.as_ref().is_some_and(|tagged| self.tags.voids(tagged))
    }

    /// What [`decide`](crate::read::decide::decide) needs to know of a row's entry.
    #[inline(always)]
    pub(crate) fn candidate(&self, entry: &Entry<V>) -> Candidate {
        let (void, flaw) = (self.is_void(entry), self.soft_clears.flaw(entry.heard));
        Candidate { void, flaw, ..Candidate::new(entry, entry.kind()) }
    }

    /// The same, of an entry that is lent by the tier.
    #[inline(always)]
    pub(crate) fn resident(&self, entry: Resident<'_, K, V>) -> Candidate {
        let facts = entry.facts();
        Candidate {
            kind: entry.kind(),
            life: facts.life,
            stored: facts.stored,
            void: entry.tagged().is_some_and(|tagged| self.tags.voids(tagged)),
            flaw: self.soft_clears.flaw(facts.heard),
            load_micros: facts.load_micros,
        }
    }

    /// Drops the key's entry, and makes sure that no load under way brings it back.
    pub(crate) fn forget(&self, name: &str) {
        let fence = || _ = Rule::EventFencesFlight.holds().then(|| self.flights.fence(name));
        between_fences(fence, || {
            self.failures.forget(name);
            if let Ok(key) = K::parse(name) {
                self.entries.remove(&key);
            }
        });
    }

    /// Looks up the tags of every value, and so notes how far each is still valid. A large tier is
    /// done in the background.
    pub(crate) fn judge_tags(self: &Arc<Self>, tasks: &Tasks) {
        let memory = self.clone();
        let judge = move || memory.entries.values().for_each(|(_, it)| _ = memory.is_void(&it));
        if self.entries.is_large() { tasks.spawn_blocking(judge) } else { judge() }
    }

    /// As [`forget`](Self::forget), for every key. A large tier is freed in the background.
    pub(crate) fn forget_all(self: &Arc<Self>, tasks: &Tasks) {
        let fence = || self.flights.fence_all();
        between_fences(fence, || {
            self.failures.forget_all();
            if self.entries.clear() {
                let memory = self.clone();
                tasks.spawn_blocking(move || memory.entries.sweep());
            }
        });
    }
}

/// The first fence stops a flight from putting the old value back after the removal. The second
/// stops a flight that began in between, and took the entry along to show to its readers.
fn between_fences(fence: impl Fn(), remove: impl FnOnce()) {
    if Safeguard::FencePrecedesRemoval.holds() {
        fence();
    }
    remove();
    if Safeguard::FenceFollowsRemoval.holds() {
        fence();
    }
}
