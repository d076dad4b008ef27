//! What has left the index, and waits for the readers who may still hold it.

use std::collections::VecDeque;

use super::readers::Readers;

/// An epoch is ended for this many items or bytes, since that costs every reader a cache miss.
const ITEMS_AT_ONCE: usize = 64;
const BYTES_AT_ONCE: u64 = 64 << 10;

pub(super) struct Garbage<T> {
    /// What has been unlinked in the current epoch.
    open: Batch<T>,
    closed: VecDeque<Batch<T>>,
    /// Batches that take too long to free for a writer to do that on its way.
    large: VecDeque<Batch<T>>,
    pub(super) bytes: u64,
}

struct Batch<T> {
    epoch: u64,
    items: Vec<T>,
    bytes: u64,
}

impl<T> Garbage<T> {
    /// Call it once the item is unlinked.
    pub(super) fn add(&mut self, item: T, bytes: u64) {
        self.open.items.push(item);
        self.open.bytes += bytes;
        self.bytes += bytes;
    }

    /// Ends the epoch. If `is_large`, only [`take_large`](Self::take_large) gives what was added in it.
    pub(super) fn close(&mut self, readers: &Readers, is_large: bool) {
        let batch = Batch { epoch: readers.end_epoch(), ..std::mem::take(&mut self.open) };
        if is_large { &mut self.large } else { &mut self.closed }.push_back(batch);
    }

    /// Takes what no reader can hold any more.
    pub(super) fn take_due(&mut self, readers: &Readers) -> Vec<Vec<T>> {
        if self.open.items.len() >= ITEMS_AT_ONCE || self.open.bytes >= BYTES_AT_ONCE {
            self.close(readers, false);
        }
        take_unheld(&mut self.closed, &mut self.bytes, readers)
    }

    /// The same for the large batches. It also says whether any is left.
    pub(super) fn take_large(&mut self, readers: &Readers) -> (Vec<Vec<T>>, bool) {
        (take_unheld(&mut self.large, &mut self.bytes, readers), !self.large.is_empty())
    }

    /// Leaves the large batches to the writers after all.
    pub(super) fn give_up_large(&mut self) {
        self.closed.append(&mut self.large);
    }
}

fn take_unheld<T>(
    from: &mut VecDeque<Batch<T>>,
    bytes: &mut u64,
    readers: &Readers,
) -> Vec<Vec<T>> {
    let earliest = if from.is_empty() { 0 } else { readers.earliest() };
    let unheld = std::iter::from_fn(|| from.pop_front_if(|batch| batch.epoch < earliest));
    unheld.inspect(|batch| *bytes -= batch.bytes).map(|batch| batch.items).collect()
}

impl<T> Default for Garbage<T> {
    fn default() -> Self {
        Self { open: Batch::default(), closed: VecDeque::new(), large: VecDeque::new(), bytes: 0 }
    }
}

impl<T> Default for Batch<T> {
    fn default() -> Self {
        Self { epoch: 0, items: Vec::new(), bytes: 0 }
    }
}
