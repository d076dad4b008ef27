//! Which primary holds which keys.

use std::ops::RangeInclusive;
use std::sync::Arc;

use super::server::Server;
use super::url::Address;
use crate::store::succession::Term;

const SLOTS: u16 = 16384;

/// A primary. Outside a Cluster there is one, with every slot.
#[derive(Clone)]
pub(crate) struct Shard {
    pub(crate) primary: Arc<Server>,
    pub(crate) slots: Vec<RangeInclusive<u16>>,
    pub(crate) replicas: Vec<Address>,
}

impl Shard {
    pub(crate) fn whole(primary: Arc<Server>, replicas: Vec<Address>) -> Self {
        Self { primary, slots: vec![0..=SLOTS - 1], replicas }
    }
}

#[derive(Default)]
pub(crate) struct Layout {
    pub(crate) shards: Vec<Shard>,
    /// In order, each with its index in `shards`.
    ranges: Vec<(RangeInclusive<u16>, usize)>,
    pub(crate) term: Term<Address>,
}

impl Layout {
    pub(crate) fn followed_by(&self, shards: Vec<Shard>, term: Term<Address>) -> Self {
        let mut ranges = Vec::new();
        for (index, shard) in shards.iter().enumerate() {
            ranges.extend(shard.slots.iter().map(|range| (range.clone(), index)));
        }
        ranges.sort_by_key(|(range, _)| *range.start());
        let next = Self { shards, ranges, term };
        for Shard { primary, .. } in &self.shards {
            if next.shards.iter().all(|shard| shard.primary.address != primary.address) {
                tracing::warn!(server = %primary.address, "this Redis server is no longer a primary");
            }
        }
        next
    }

    pub(crate) fn primary(&self, key: &str) -> Option<&Arc<Server>> {
        let slot = slot(key.as_bytes());
        let at = self.ranges.partition_point(|(range, _)| *range.end() < slot);
        let (_, index) = self.ranges.get(at).filter(|(range, _)| range.contains(&slot))?;
        Some(&self.shards[*index].primary)
    }
}

/// The Cluster specification's rule: CRC-16/XMODEM of the first `{tag}`, or else of the whole key.
fn slot(key: &[u8]) -> u16 {
    let tag = key.iter().position(|byte| *byte == b'{').and_then(|open| {
        let rest = &key[open + 1..];
        Some(&rest[..rest.iter().position(|byte| *byte == b'}').filter(|length| *length > 0)?])
    });
    let shift = |crc: u16, _| if crc & 0x8000 == 0 { crc << 1 } else { (crc << 1) ^ 0x1021 };
    let step = |crc: u16, byte: &u8| (0..8).fold(crc ^ (u16::from(*byte) << 8), shift);
    tag.unwrap_or(key).iter().fold(0, step) % SLOTS
}

#[cfg(test)]
mod tests {
    use super::slot;

    #[test]
    fn slots_follow_the_specification() {
        assert_eq!(slot(b"123456789"), 0x31c3);
        assert_eq!(slot(b"a{123456789}b{c}"), 0x31c3);
        assert_ne!(slot(b"a{}{123456789}"), 0x31c3);
    }
}
