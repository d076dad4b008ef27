//! The local tier: the entries that a node holds in its own memory, up to a fixed size.
//!
//! Absences have a share of the memory to themselves, so that no flood of keys that do not exist
//! can push out a row that does. Hot keys are pinned against scans, as long as they take no more than a
//! quarter of a share.
//!
//! A reader takes no lock. While one stalls, nothing that is removed can be freed. So once that comes to
//! the tier's own size, no new entry is kept until the reader has left.
//!
//! ```text
//! index      finds a key's node, and frees old ones
//! resident   an entry as a node
//! turn       a change, and the evictions that it needs
//! queues     which entry goes first
//! memory     the tier together with all else that a change must reach
//! saved      its values in a file
//! ```

mod index;
pub(crate) mod memory;
mod queues;
mod resident;
mod saved;
#[cfg(test)]
mod schedules;
#[cfg(test)]
mod tests;
mod turn;

use std::borrow::{Borrow, Cow};
use std::hash::{BuildHasher, Hash};
use std::sync::Arc;
use std::time::Duration;

use foldhash::quality::RandomState;

pub(crate) use self::index::prefetch;
use self::index::{Index, Node, TABLES, View};
pub(crate) use self::resident::Resident;
use self::resident::{Whole, node_for};
use self::turn::{Books, Turn};
use crate::Key;
use crate::entry::{Entry, Kind};
use crate::hot_keys::detector::HotSet;
use crate::packed::Packing;

/// The entries of a tier that has more than this are freed in the background after a clear.
const FREED_AT_ONCE: u64 = 4096;

/// How many milliseconds a sweep waits for a reader, before it leaves the freeing to later changes.
const SWEEP_PATIENCE: u32 = 1000;

pub(crate) struct Local<K, V> {
    index: Index<Whole<K, V>, Books>,
    hasher: RandomState,
    packing: Option<Packing<V>>,
    hot: Arc<HotSet<K>>,
}

/// A reader's stay in the tier. Nothing that it finds is freed until it ends, so keep it brief.
pub(crate) struct Visit<'a, K, V> {
    view: View<'a, Whole<K, V>>,
    packing: &'a Option<Packing<V>>,
}

impl<'a, K: Key, V> Visit<'a, K, V> {
    /// Counts as a use of the entry. `spelling` is the key's, where the caller has that at hand.
    #[inline(always)]
    pub(crate) fn get<Q>(
        &self,
        hash: u32,
        key: &Q,
        spelling: Option<&str>,
    ) -> Option<Resident<'a, K, V>>
    where
        K: Borrow<Q>,
        Q: Eq + ?Sized,
    {
        self.peek(hash, key, spelling).inspect(|found| found.node.head().note_use())
    }

    #[inline(always)]
    fn peek<Q>(&self, hash: u32, key: &Q, spelling: Option<&str>) -> Option<Resident<'a, K, V>>
    where
        K: Borrow<Q>,
        Q: Eq + ?Sized,
    {
        let node = self.view.find(
            hash,
            #[inline(always)]
            |node| node.has_key(key, spelling),
        )?;
        Some(Resident { node, packing: self.packing })
    }

    /// Whether any key with this hash has an entry.
    #[inline(always)]
    pub(crate) fn has(&self, hash: u32) -> bool {
        self.view.find(hash, |_| true).is_some()
    }

    /// Starts the searches for all of these, so that the processor waits for their memory side by side.
    #[inline(always)]
    pub(crate) fn expect(&self, hashes: &[u32]) {
        hashes.iter().for_each(|hash| self.view.prefetch_bucket(*hash));
        hashes.iter().for_each(|hash| self.view.prefetch_node(*hash, 2));
    }
}

impl<K: Key, V> Local<K, V> {
    pub(crate) fn new(memory: u64, hot: Arc<HotSet<K>>, packing: Option<Packing<V>>) -> Self {
        let index = Index::new(Books { memory, ..Books::default() });
        Self { index, hasher: RandomState::default(), packing, hot }
    }

    #[inline(always)]
    pub(crate) fn hash<Q: Hash + ?Sized>(&self, key: &Q) -> u32 {
        self.hasher.hash_one(key) as u32
    }

    #[inline(always)]
    pub(crate) fn visit<T>(&self, read: impl FnOnce(Visit<'_, K, V>) -> T) -> T {
        self.index.read(
            #[inline(always)]
            |view| read(Visit { view, packing: &self.packing }),
        )
    }

    pub(crate) fn get<Q>(&self, key: &Q) -> Option<Entry<V>>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        self.visit(|tier| tier.get(self.hash(key), key, None).map(Resident::to_entry))
    }

    /// The bytes that taking the key's value allocates.
    pub(crate) fn copy_bytes(&self, key: &K) -> u64 {
        let Some(spelling) = self.spelling(key) else { return 0 };
        self.visit(|tier| {
            tier.peek(self.hash(key), key, Some(&spelling)).map_or(0, Resident::copy_bytes)
        })
    }

    /// Some key that the tier holds with this [`hash`](Self::hash).
    pub(crate) fn key_of(&self, hash: u32) -> Option<K> {
        self.index.read(|view| view.find(hash, |_| true)?.key())
    }

    /// While the tier [is held up](Self::is_held_up), this only removes the key's old entry.
    pub(crate) fn keep(&self, key: &K, entry: Entry<V>) {
        self.keep_or_spare(key, entry, true);
    }

    /// For a value that exists nowhere else. Ask [`is_held_up`](Self::is_held_up) first.
    pub(crate) fn keep_regardless(&self, key: &K, entry: Entry<V>) {
        self.keep_or_spare(key, entry, false);
    }

    /// Whether a reader who has stalled keeps so much from being freed that no more may be added to it.
    pub(crate) fn is_held_up(&self) -> bool {
        // The first turn frees what is due, since the reader may have left long ago.
        self.change(|mut turn| turn.is_held_up()) && self.change(|mut turn| turn.is_held_up())
    }

    fn keep_or_spare(&self, key: &K, entry: Entry<V>, may_spare: bool) {
        let (node, spelling) = (node_for(key, entry, &self.packing), self.spelling(key));
        let hash = self.hash(key);
        self.change(|mut turn| {
            let is_wanted = !(may_spare && turn.is_held_up());
            turn.keep(hash, |it| it.has_key(key, spelling.as_deref()), node, is_wanted)
        });
    }

    pub(crate) fn remove(&self, key: &K) {
        let (hash, spelling) = (self.hash(key), self.spelling(key));
        self.change(|mut turn| {
            let found = turn.index.view.find(hash, |it| it.has_key(key, spelling.as_deref()));
            found.into_iter().for_each(|node| turn.remove(node));
        });
    }

    pub(crate) fn resize(&self, memory: u64) {
        self.change(|turn| turn.books.memory = memory);
        for kind in [Kind::Value, Kind::Absence] {
            while self.change(|mut turn| turn.make_room(kind, 0)) {}
        }
    }

    /// Takes constant time. True if the old entries' memory is left for a [`sweep`](Self::sweep).
    pub(crate) fn clear(&self) -> bool {
        let (is_large, _old) = self.change(|mut turn| {
            let ((entries, bytes), memory) = (turn.books.size(), turn.books.memory);
            turn.index.clear(bytes, entries > FREED_AT_ONCE);
            (
                entries > FREED_AT_ONCE,
                std::mem::replace(turn.books, Books { memory, ..Books::default() }),
            )
        });
        is_large
    }

    /// It blocks.
    pub(crate) fn sweep(&self) {
        for _ in 0..SWEEP_PATIENCE {
            if !self.index.free_large() {
                return;
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        self.change(|mut turn| turn.index.give_up_large());
    }

    pub(crate) fn is_large(&self) -> bool {
        self.size().0 > FREED_AT_ONCE
    }

    /// Every entry that is not an absence.
    fn values(&self) -> impl Iterator<Item = (K, Entry<V>)> {
        self.all().filter(|(_, entry)| !entry.is_absence())
    }

    /// It is outside the tier between two entries, so its caller may take its time.
    pub(crate) fn all(&self) -> impl Iterator<Item = (K, Entry<V>)> {
        let keys =
            |table| self.index.read(|view| Vec::from_iter(view.nodes(table).filter_map(Node::key)));
        (0..TABLES).flat_map(keys).filter_map(|key| {
            let (hash, spelling) = (self.hash(&key), self.spelling(&key));
            let entry = self
                .visit(|tier| tier.peek(hash, &key, spelling.as_deref()).map(Resident::to_entry))?;
            Some((key, entry))
        })
    }

    /// Entries and bytes.
    pub(crate) fn size(&self) -> (u64, u64) {
        self.change(|turn| turn.books.size())
    }

    /// What [`Visit::get`] wants to be told of the key.
    pub(crate) fn spelling<'k>(&self, key: &'k K) -> Option<Cow<'k, str>> {
        self.packing.as_ref().map(|_| key.canonical())
    }

    fn change<T>(&self, change: impl FnOnce(Turn<'_, K, V>) -> T) -> T {
        self.index.change(|index, books| change(Turn { index, books, hot: &self.hot }))
    }
}
