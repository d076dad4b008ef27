//! What a write tells a counting filter, beside the events that every cache has.
//!
//! Each `Written` event counts its key once, so a put counts it twice and an invalidation once.
//! When a write's outcome is known, it gives back the counts that no row stands behind. Whatever
//! is lost or in doubt therefore leaves a key counted too often, never too seldom.

use crate::key::Name;

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Tally {
    /// The write with this mark has begun, and has not committed yet.
    Opened(u64),
    Settled(Settlement),
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Settlement {
    pub(crate) name: Name,
    pub(crate) mark: u64,
    /// The counts to give back.
    pub(crate) surplus: u8,
    /// The row may exist, so the key's last count stays.
    pub(crate) exists: bool,
}

#[cfg(feature = "redis")]
impl Tally {
    pub(super) fn encode(&self) -> String {
        match self {
            Self::Opened(mark) => mark.to_string(),
            Self::Settled(Settlement { name, mark, surplus, exists }) => {
                format!("{mark} {surplus} {exists} {name}")
            }
        }
    }

    pub(super) fn decode(text: &str) -> Option<Self> {
        let mut fields = text.splitn(4, ' ');
        let mark = fields.next()?.parse().ok()?;
        let Some(surplus) = fields.next() else { return Some(Self::Opened(mark)) };
        let (surplus, exists) = (surplus.parse().ok()?, fields.next()?.parse().ok()?);
        Some(Self::Settled(Settlement { name: fields.next()?.into(), mark, surplus, exists }))
    }
}
