//! A value or an absence with its deadlines, and its passage to and from the store.

#[cfg(any(test, fuzzing))]
#[cfg_attr(test, allow(unreachable_pub))]
pub(crate) mod fuzz;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use bytes::{Buf, Bytes};

use crate::clock::Moment;
use crate::policy::freshness::Life;
use crate::settings::TEN_YEARS;
use crate::store::{Position, Record};
use crate::{Error, ErrorKind, Value};

/// Beyond the longest TTL with full jitter and the longest stale window, and short of overflow.
const MAX_STORED_MS: u64 = 4 * TEN_YEARS.as_millis() as u64;

pub(crate) struct Entry<V> {
    /// `None` is an absence.
    pub(crate) value: Option<Arc<V>>,
    pub(crate) life: Life,
    /// Tells this fill of the key from any other.
    pub(crate) version: u64,
    /// The length of the encoded value.
    pub(crate) size: u32,
    pub(crate) load_micros: u32,
    /// The store took this entry, so the feed will tell of its end. One that it did not take is
    /// fresh only for `max_lag`.
    pub(crate) stored: bool,
    /// How often the local tier had been cleared when it took this entry.
    pub(crate) era: u32,
    pub(crate) tagged: Option<Arc<Tagged>>,
}

/// How far in the feed a value's loader had read before it asked the origin.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Place {
    pub(crate) epoch: u64,
    pub(crate) number: u64,
}

impl Place {
    const BYTES: usize = 16;

    pub(crate) fn of(position: &Position) -> Self {
        Self { epoch: position.epoch.0, number: position.number }
    }
}

/// A value's tags, and what decides whether an invalidation of one came after its load.
pub(crate) struct Tagged {
    pub(crate) tags: Box<[u64]>,
    pub(crate) loaded_at: Place,
    /// This node's count of tag changes before the load, and when the value was last found sound.
    pub(crate) changes_known: u64,
    pub(crate) sound_at: AtomicU64,
}

impl<V> Entry<V> {
    /// The entry for a record whose times were right at `at` or later. A copy made this way has
    /// the time that was left, and never more.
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
            size: record.bytes.as_ref().map_or(0, |it| it.len().saturating_sub(Place::BYTES))
                as u32,
            load_micros: record.load_micros,
            stored: true,
            era: 0,
            tagged: None,
        }
    }

    pub(crate) fn is_absence(&self) -> bool {
        self.value.is_none()
    }

    pub(crate) fn load_time(&self) -> Duration {
        Duration::from_micros(self.load_micros.into())
    }
}

impl<V: Value> Entry<V> {
    /// `None` if the bytes are not a `V`, as after a release that changed the type, or if
    /// the times are none that a node could have stored.
    pub(crate) fn decode(record: &Record, at: Moment) -> Option<(Self, Place)> {
        let times = [record.age_ms, record.fresh_ms, record.keep_ms];
        if times.iter().any(|time| time.unsigned_abs() > MAX_STORED_MS) {
            return None;
        }
        let Some(mut bytes) = record.bytes.as_deref() else {
            return Some((Self::new(None, record, at), Place::default()));
        };
        let place = Place { epoch: bytes.try_get_u64().ok()?, number: bytes.try_get_u64().ok()? };
        let value = rmp_serde::from_slice(bytes).ok()?;
        Some((Self::new(Some(Arc::new(value)), record, at), place))
    }
}

impl<V> Clone for Entry<V> {
    #[inline]
    fn clone(&self) -> Self {
        Self { value: self.value.clone(), tagged: self.tagged.clone(), ..*self }
    }
}

/// The place, then MessagePack with named fields, so that a struct can gain optional fields.
pub(crate) fn encode<V: Value>(value: &V, place: Place, limit: u64) -> Result<Bytes, Error> {
    let mut bytes = Vec::with_capacity(256);
    bytes.extend([place.epoch, place.number].map(u64::to_be_bytes).as_flattened());
    rmp_serde::encode::write_named(&mut bytes, value).map_err(|error| {
        Error::new(ErrorKind::Origin, format!("the value cannot be encoded: {error}"))
    })?;
    let size = bytes.len() - Place::BYTES;
    if size as u64 > limit {
        let message = format!("the value is {size} bytes, and max_value is {limit}");
        return Err(Error::new(ErrorKind::TooLarge, message));
    }
    Ok(bytes.into())
}
