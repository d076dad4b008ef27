//! A hash table of pointers, which any thread may search while one thread changes it.
//!
//! A bucket is one cache line: seven pointers, a byte of each one's hash, and a count of the pointers that
//! found it full and lie further on. So most searches read one line, and a removal moves nothing and
//! leaves no tombstone. Nothing here follows a pointer.

use std::ptr::null_mut;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicPtr, AtomicU64};

const SLOTS: usize = 7;

/// A 1 in the byte of each slot. The eighth byte is the count.
const EACH: u64 = 0x0001_0101_0101_0101;

/// A hash's top bits choose one of so many tables, so that growing one takes little time. Its next bits
/// choose the bucket, and its low byte is the tag.
pub(super) const TABLES: usize = 64;

#[repr(C, align(64))]
pub(super) struct Bucket<T> {
    tags: AtomicU64,
    slots: [AtomicPtr<T>; SLOTS],
}

pub(super) struct Table<'a, T>(pub(super) &'a [Bucket<T>]);

/// A bucket, and a slot in it.
#[derive(Clone, Copy)]
pub(super) struct Place(usize, usize);

#[inline(always)]
pub(super) fn table_of(hash: u32) -> usize {
    (hash >> (u32::BITS - TABLES.ilog2())) as usize
}

/// The buckets of a table that has grown so many times: 0, 1, 2, 3, 4, 6, 8, 12 and so on.
#[inline(always)]
pub(super) fn buckets_at(size: usize) -> usize {
    ((2 + size % 2) << (size / 2) >> 1) * usize::from(size > 0)
}

pub(super) fn empty<T>(buckets: usize) -> Box<[Bucket<T>]> {
    (0..buckets).map(|_| Bucket { tags: AtomicU64::new(0), slots: Default::default() }).collect()
}

/// Never 0, which marks a free slot.
#[inline(always)]
fn tag_of(hash: u32) -> u8 {
    (hash as u8).max(1)
}

/// The slots whose tag is this one.
#[inline(always)]
fn slots_with(tags: u64, tag: u8) -> impl Iterator<Item = usize> {
    let (differences, low_bits) = (tags ^ (EACH * u64::from(tag)), EACH * 0x7f);
    let mut matches = !(((differences & low_bits) + low_bits) | differences) & (EACH << 7);
    std::iter::from_fn(move || {
        let slot = (matches != 0).then(|| matches.trailing_zeros() as usize / 8)?;
        matches &= matches - 1;
        Some(slot)
    })
}

impl<'a, T> Table<'a, T> {
    pub(super) fn has_room_for(&self, pointers: usize) -> bool {
        pointers * 5 <= self.0.len() * SLOTS * 4
    }

    #[inline(always)]
    pub(super) fn home(&self, hash: u32) -> usize {
        ((u64::from(hash << TABLES.ilog2()) * self.0.len() as u64) >> 32) as usize
    }

    #[inline(always)]
    fn after(&self, bucket: usize) -> usize {
        if bucket + 1 == self.0.len() { 0 } else { bucket + 1 }
    }

    /// Offers `accept` each pointer that may have this hash. None is null.
    #[inline(always)]
    pub(super) fn find<R>(
        &self,
        hash: u32,
        mut accept: impl FnMut(*mut T, Place) -> Option<R>,
    ) -> Option<R> {
        let mut at = self.home(hash);
        for _ in 0..self.0.len() {
            let bucket = &self.0[at];
            let tags = bucket.tags.load(SeqCst);
            for slot in slots_with(tags, tag_of(hash)) {
                let pointer = bucket.slots[slot].load(SeqCst);
                if !pointer.is_null()
                    && let Some(found) = accept(pointer, Place(at, slot))
                {
                    return Some(found);
                }
            }
            if tags.to_le_bytes()[SLOTS] == 0 {
                break;
            }
            at = self.after(at);
        }
        None
    }

    /// The table must have room.
    pub(super) fn insert(&self, hash: u32, pointer: *mut T) {
        let mut at = self.home(hash);
        loop {
            let bucket = &self.0[at];
            if let Some(slot) = slots_with(bucket.tags.load(Relaxed), 0).next() {
                bucket.slots[slot].store(pointer, SeqCst);
                return bucket.change(slot, |_| tag_of(hash));
            }
            bucket.change(SLOTS, |passed| passed.saturating_add(1));
            at = self.after(at);
        }
    }

    /// A search finds the old pointer or the new one, and never neither.
    pub(super) fn replace(&self, Place(bucket, slot): Place, pointer: *mut T) {
        self.0[bucket].slots[slot].store(pointer, SeqCst);
    }

    pub(super) fn remove(&self, hash: u32, place @ Place(bucket, slot): Place) {
        self.replace(place, null_mut());
        self.0[bucket].change(slot, |_| 0);
        let mut at = self.home(hash);
        while at != bucket {
            // A count that has reached its limit is no longer exact, and stays.
            self.0[at].change(SLOTS, |passed| passed - u8::from(passed < u8::MAX));
            at = self.after(at);
        }
    }

    pub(super) fn pointers(self) -> impl Iterator<Item = *mut T> + 'a {
        let slots = self.0.iter().flat_map(|bucket| &bucket.slots);
        slots.map(|slot| slot.load(SeqCst)).filter(|pointer| !pointer.is_null())
    }
}

impl<T> Bucket<T> {
    fn change(&self, byte: usize, change: impl FnOnce(u8) -> u8) {
        let mut tags = self.tags.load(Relaxed).to_le_bytes();
        tags[byte] = change(tags[byte]);
        self.tags.store(u64::from_le_bytes(tags), SeqCst);
    }
}
