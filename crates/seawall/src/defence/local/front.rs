//! Each thread's own copies of the entries that it reads most: against threads that queue for one
//! lock because they want one key.
//!
//! A copy counts only while its slot's version stands, and every change to a key raises that. One
//! read in [`SAMPLE`] goes to the shared tier all the same. That keeps the entry alive there, and
//! is the only way into a slot, so a slot mostly holds the busiest of its keys.

use std::any::Any;
use std::borrow::Borrow;
use std::cell::{Cell, RefCell};
use std::hash::{BuildHasher, Hash};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use quick_cache::DefaultHashBuilder;
use thread_local::ThreadLocal;

use crate::entry::Entry;

const SLOTS: usize = 2048;
const SAMPLE: u64 = 64;

/// A copy can outlast its entry, and `local_memory` does not count it, so only small ones are made.
const LARGEST: u32 = 2048;

pub(super) struct Front {
    hasher: DefaultHashBuilder,
    versions: Box<[AtomicU64; SLOTS]>,
    /// Each is a [`Copies`]. To name its types here would put their bounds on every struct above.
    threads: ThreadLocal<Box<dyn Any + Send>>,
}

#[repr(align(128))]
struct Copies<K, V> {
    turn: Cell<u64>,
    slots: RefCell<Vec<Option<Slot<K, V>>>>,
}

struct Slot<K, V> {
    key: K,
    version: u64,
    entry: Entry<V>,
}

impl Front {
    pub(super) fn new() -> Self {
        Self {
            hasher: DefaultHashBuilder::default(),
            versions: Box::new([const { AtomicU64::new(0) }; SLOTS]),
            threads: ThreadLocal::new(),
        }
    }

    /// This thread's copy of the key's entry, or else what `shared` finds.
    #[inline]
    pub(super) fn get<K, V, Q>(
        &self,
        key: &Q,
        shared: impl FnOnce() -> Option<Entry<V>>,
    ) -> Option<Entry<V>>
    where
        K: Borrow<Q> + Send + 'static,
        V: Send + Sync + 'static,
        Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
    {
        let new =
            || Box::new(Copies::<K, V> { turn: Cell::new(0), slots: RefCell::default() }) as _;
        let copies = self.threads.get_or(new).downcast_ref::<Copies<K, V>>()?;
        let slot = self.slot(key);
        // Read before the entry is, so that a copy made during a change is void.
        let version = self.versions[slot].load(SeqCst);
        // Multiples of the golden ratio fall evenly on any pattern of reads that repeats.
        let turn = copies.turn.get().wrapping_add(0x9e37_79b9_7f4a_7c15);
        copies.turn.set(turn);
        let sampled = turn < u64::MAX / SAMPLE;
        if !sampled
            && let Some(Some(copy)) = copies.slots.borrow().get(slot)
            && (copy.key.borrow() == key) & (copy.version == version)
        {
            return Some(copy.entry.clone());
        }
        let entry = shared()?;
        if sampled && entry.size <= LARGEST {
            copies.keep(slot, key, version, entry.clone());
        }
        Some(entry)
    }

    /// Call it after the shared tier has changed.
    pub(super) fn void(&self, key: &impl Hash) {
        self.versions[self.slot(key)].fetch_add(1, SeqCst);
    }

    #[inline]
    fn slot<Q: Hash + ?Sized>(&self, key: &Q) -> usize {
        self.hasher.hash_one(key) as usize % SLOTS
    }
}

impl<K, V> Copies<K, V> {
    /// Allocates only until the slots have room for their keys.
    #[cold]
    fn keep<Q: ToOwned<Owned = K> + ?Sized>(
        &self,
        slot: usize,
        key: &Q,
        version: u64,
        entry: Entry<V>,
    ) {
        let mut slots = self.slots.borrow_mut();
        slots.resize_with(SLOTS, || None);
        match &mut slots[slot] {
            Some(copy) => {
                key.clone_into(&mut copy.key);
                (copy.version, copy.entry) = (version, entry);
            }
            empty => *empty = Some(Slot { key: key.to_owned(), version, entry }),
        }
    }
}
