//! A value or an absence with its deadlines, and its passage to and from the store.

pub(crate) mod codec;
#[cfg(any(test, fuzzing))]
#[cfg_attr(test, allow(unreachable_pub))]
pub(crate) mod fuzz;
pub(crate) mod life;

use std::sync::Arc;

use bytes::{Buf, Bytes};

use self::life::Life;
use crate::clock::Moment;
use crate::feed::{Epoch, FeedPosition};
use crate::settings::TEN_YEARS;
use crate::store::Record;
use crate::tags::Tagged;
use crate::{Error, ErrorKind, Value};

/// Beyond the longest TTL with full jitter and the longest stale window, and short of overflow.
const MAX_STORED_MS: u64 = 4 * TEN_YEARS.as_millis() as u64;

/// A stored value starts with the position that its loader had reached before it asked the origin.
const POSITION_BYTES: usize = 16;

pub(crate) struct Entry<V> {
    /// `None` is an absence.
    pub(crate) value: Option<Arc<V>>,
    pub(crate) life: Life,
    /// Tells this fill of the key from any other.
    pub(crate) version: u64,
    /// The length of the encoded value, or what the user's weigher says.
    pub(crate) size: u32,
    pub(crate) load_micros: u32,
    /// The store took this entry, so the feed will tell of its end. One that it did not take is
    /// fresh only for `max_lag`.
    pub(crate) stored: bool,
    /// How many soft clears its loader had heard of, by this node's count.
    pub(crate) heard: u16,
    pub(crate) tagged: Option<Arc<Tagged>>,
}

/// Whether an entry says that something exists. An absence is never served stale, and may need the
/// reader to catch up where a value would not.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Value,
    Absence,
}

impl<V> Entry<V> {
    /// The entry for a record whose times were right at `at` or later. It gets the time that the
    /// record had left, and never more.
    pub(crate) fn new(value: Option<Arc<V>>, record: &Record, at: Moment) -> Self {
        let keep_until = at.plus_millis(record.keep_ms);
        Self {
            value,
            life: Life {
                born: at.plus_millis(-record.age_ms),
                fresh_until: at.plus_millis(record.fresh_ms).min(keep_until),
                keep_until,
            },
            version: record.version,
            size: record.bytes.as_ref().map_or(0, |it| it.len().saturating_sub(POSITION_BYTES))
                as u32,
            load_micros: record.load_micros,
            stored: true,
            heard: 0,
            tagged: None,
        }
    }

    pub(crate) fn is_absence(&self) -> bool {
        self.value.is_none()
    }

    #[inline]
    pub(crate) fn kind(&self) -> Kind {
        if self.is_absence() { Kind::Absence } else { Kind::Value }
    }

    /// The same entry, for when the store did not take it. The feed says nothing about such an
    /// entry, so it is fresh only until `limit`.
    pub(crate) fn unstored(self, limit: Moment) -> Self {
        Self { stored: false, life: self.life.fresh_at_most_until(limit), ..self }
    }
}

impl<V: Value> Entry<V> {
    /// `None` if the bytes are not a `V`, as after a release that changed the type, or if
    /// the times are none that a node could have stored.
    pub(crate) fn decode(record: &Record, at: Moment) -> Option<(Self, FeedPosition)> {
        let times = [record.age_ms, record.fresh_ms, record.keep_ms];
        if times.iter().any(|time| time.unsigned_abs() > MAX_STORED_MS) {
            return None;
        }
        let Some(mut bytes) = record.bytes.as_deref() else {
            return Some((Self::new(None, record, at), FeedPosition::default()));
        };
        let epoch = Epoch(bytes.try_get_u64().ok()?);
        let position = FeedPosition { epoch, number: bytes.try_get_u64().ok()? };
        let value = rmp_serde::from_slice(bytes).ok()?;
        Some((Self::new(Some(Arc::new(value)), record, at), position))
    }
}

impl<V> Clone for Entry<V> {
    #[inline]
    fn clone(&self) -> Self {
        Self { value: self.value.clone(), tagged: self.tagged.clone(), ..*self }
    }
}

/// The feed position, then MessagePack with named fields, so that a struct can gain optional ones.
pub(crate) fn encode<V: Value>(
    value: &V,
    position: FeedPosition,
    limit: u64,
) -> Result<Bytes, Error> {
    let mut bytes = Vec::with_capacity(256);
    bytes.extend([position.epoch.0, position.number].map(u64::to_be_bytes).as_flattened());
    rmp_serde::encode::write_named(&mut bytes, value).map_err(|error| {
        Error::new(ErrorKind::Origin, format!("the value cannot be encoded: {error}"))
    })?;
    let size = bytes.len() - POSITION_BYTES;
    if size as u64 > limit {
        let message = format!("the value is {size} bytes, and max_value is {limit}");
        return Err(Error::new(ErrorKind::TooLarge, message));
    }
    bytes.shrink_to_fit();
    Ok(bytes.into())
}
