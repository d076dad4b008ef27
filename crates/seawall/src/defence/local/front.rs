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
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use quick_cache::DefaultHashBuilder;
use thread_local::ThreadLocal;

use crate::entry::Entry;
use crate::policy::freshness::Life;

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
    /// Part of the hash of each slot's key, so that most other keys need not look at the slot.
    marks: [Cell<u16>; SLOTS],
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

    /// This thread's copy of the key's entry, or else what `shared` finds, if `accept` takes it.
    #[inline(always)]
    pub(super) fn get<K, V, Q>(
        &self,
        key: &Q,
        shared: impl FnOnce() -> Option<Entry<V>>,
        accept: impl FnOnce(&Entry<V>) -> bool,
    ) -> Option<(Option<Arc<V>>, Life)>
    where
        K: Borrow<Q> + Send + 'static,
        V: Send + Sync + 'static,
        Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
    {
        let copies = self.threads.get_or(Copies::<K, V>::boxed).downcast_ref::<Copies<K, V>>()?;
        let (slot, mark) = self.slot(key);
        // Multiples of the golden ratio fall evenly on any pattern of reads that repeats.
        let turn = copies.turn.get().wrapping_add(0x9e37_79b9_7f4a_7c15);
        copies.turn.set(turn);
        if turn < u64::MAX / SAMPLE {
            // Read before the entry is, so that a copy made during a change is void.
            let version = self.versions[slot].load(SeqCst);
            let entry = shared()?;
            copies.keep((slot, mark), key, version, &entry);
            return accept(&entry).then_some((entry.value, entry.life));
        }
        if copies.marks[slot].get() == mark
            && let Ok(slots) = copies.slots.try_borrow()
            && let Some(Some(Slot { key: held, version, entry })) = slots.get(slot)
            && (held.borrow() == key) & (*version == self.versions[slot].load(SeqCst))
        {
            return accept(entry).then(|| (entry.value.clone(), entry.life));
        }
        let entry = shared()?;
        accept(&entry).then_some((entry.value, entry.life))
    }

    /// Call it after the shared tier has changed.
    pub(super) fn void(&self, key: &impl Hash) {
        self.versions[self.slot(key).0].fetch_add(1, SeqCst);
    }

    #[inline]
    fn slot<Q: Hash + ?Sized>(&self, key: &Q) -> (usize, u16) {
        let hash = self.hasher.hash_one(key);
        (hash as usize % SLOTS, (hash >> 48) as u16)
    }
}

impl<K: Send + 'static, V: Send + Sync + 'static> Copies<K, V> {
    #[cold]
    fn boxed() -> Box<dyn Any + Send> {
        let marks = [const { Cell::new(0) }; SLOTS];
        Box::new(Self { turn: Cell::new(0), marks, slots: RefCell::default() })
    }

    /// Allocates only until the slots have room for their keys.
    #[cold]
    fn keep<Q>(&self, (slot, mark): (usize, u16), key: &Q, version: u64, entry: &Entry<V>)
    where
        Q: ToOwned<Owned = K> + ?Sized,
    {
        let Ok(mut slots) = self.slots.try_borrow_mut() else { return };
        if entry.size > LARGEST {
            return;
        }
        slots.resize_with(SLOTS, || None);
        self.marks[slot].set(mark);
        match &mut slots[slot] {
            Some(copy) => {
                key.clone_into(&mut copy.key);
                (copy.version, copy.entry) = (version, entry.clone());
            }
            empty => *empty = Some(Slot { key: key.to_owned(), version, entry: entry.clone() }),
        }
    }
}
