//! The tags that one stretch of the feed named, packed into eight bytes each.
//!
//! Stretches have fixed bounds, so every node makes the same segment of one and any may store it.

use std::collections::HashMap;

use bytes::BufMut;

use crate::feed::Epoch;

/// The events in a stretch. Tests seal theirs sooner.
pub(super) const EVENTS: u64 = if cfg!(test) { 16 } else { 1 << 16 };

/// An entry is the top of a tag's hash and, in these bits, the place of its last event.
const PLACE: u64 = 0xFFFF;

const FORMAT: u8 = 1;

#[derive(Debug, PartialEq)]
pub(crate) struct Segment {
    pub(super) epoch: Epoch,
    /// It covers the events after `index * EVENTS`.
    pub(super) index: u64,
    /// In order.
    entries: Box<[u64]>,
}

impl Segment {
    /// `latest` has the number of the last event that named each hash.
    pub(super) fn new(epoch: Epoch, index: u64, latest: HashMap<u64, u64>) -> Self {
        let entry = |(tag, number): (u64, u64)| (tag & !PLACE) | ((number - 1) % EVENTS);
        let mut entries: Box<[u64]> = latest.into_iter().map(entry).collect();
        entries.sort_unstable();
        Self { epoch, index, entries }
    }

    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    /// The number of the event before its first.
    pub(super) fn start(&self) -> u64 {
        self.index * EVENTS
    }

    pub(super) fn end(&self) -> u64 {
        self.start() + EVENTS
    }

    /// Whether an event after this one named the tag.
    pub(super) fn names_after(&self, tag: u64, number: u64) -> bool {
        let past = self.entries.partition_point(|entry| *entry <= tag | PLACE);
        let last = self.entries[..past].last().filter(|entry| (**entry ^ tag) <= PLACE);
        last.is_some_and(|entry| self.start() + (entry & PLACE) + 1 > number)
    }

    /// The number of its last event that named a tag, or 0.
    pub(super) fn last_named(&self) -> u64 {
        self.entries.iter().map(|entry| self.start() + (entry & PLACE) + 1).max().unwrap_or(0)
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        let mut bytes = vec![FORMAT];
        let header = [self.epoch.0, self.index, self.len() as u64];
        header.iter().chain(&self.entries).for_each(|number| bytes.put_u64(*number));
        bytes
    }

    /// `None` unless the bytes are the whole of this very segment.
    pub(super) fn decode(bytes: &[u8], epoch: Epoch, index: u64) -> Option<Self> {
        let (numbers, []) = bytes.strip_prefix(&[FORMAT])?.as_chunks() else { return None };
        let numbers = Vec::from_iter(numbers.iter().copied().map(u64::from_be_bytes));
        let (header, entries) = numbers.split_at_checked(3)?;
        (header == [epoch.0, index, entries.len() as u64] && entries.is_sorted()).then(|| Self {
            epoch,
            index,
            entries: entries.into(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tags::hash;

    #[test]
    fn version_1_is_written_and_read_as_pinned() {
        let named = HashMap::from([(hash("categories.id=3"), 2 * EVENTS + 5)]);
        let segment = Segment::new(Epoch(7), 2, named);
        let bytes = segment.encode();
        let pinned = "010000000000000007000000000000000200000000000000017f28d17d47640004";
        assert_eq!(data_encoding::HEXLOWER.encode(&bytes), pinned);
        assert_eq!(Segment::decode(&bytes, Epoch(7), 2), Some(segment));
        assert_eq!(Segment::decode(&bytes, Epoch(8), 2), None);
        assert_eq!(Segment::decode(&bytes, Epoch(7), 66), None);
        assert!((0..bytes.len()).all(|cut| Segment::decode(&bytes[..cut], Epoch(7), 2).is_none()));
    }
}
