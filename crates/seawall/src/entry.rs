//! A value or an absence with its deadlines, and its passage to and from the store.

#[cfg(any(test, fuzzing))]
#[cfg_attr(test, allow(unreachable_pub))]
pub(crate) mod fuzz;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use crate::clock::Moment;
use crate::policy::freshness::Life;
use crate::settings::TEN_YEARS;
use crate::store::Record;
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
            size: record.bytes.as_ref().map_or(0, |bytes| bytes.len() as u32),
            load_micros: record.load_micros,
            stored: true,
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
    pub(crate) fn decode(record: &Record, at: Moment) -> Option<Self> {
        let times = [record.age_ms, record.fresh_ms, record.keep_ms];
        if times.iter().any(|time| time.unsigned_abs() > MAX_STORED_MS) {
            return None;
        }
        let value = record.bytes.as_deref().map(rmp_serde::from_slice).transpose().ok()?;
        Some(Self::new(value.map(Arc::new), record, at))
    }
}

impl<V> Clone for Entry<V> {
    #[inline]
    fn clone(&self) -> Self {
        Self { value: self.value.clone(), ..*self }
    }
}

/// MessagePack with named fields, so that a struct can gain optional fields between releases.
pub(crate) fn encode<V: Value>(value: &V, limit: u64) -> Result<Bytes, Error> {
    let bytes = rmp_serde::to_vec_named(value).map_err(|error| {
        Error::new(ErrorKind::Origin, format!("the value cannot be encoded: {error}"))
    })?;
    if bytes.len() as u64 > limit {
        let message = format!("the value is {} bytes, and max_value is {limit}", bytes.len());
        return Err(Error::new(ErrorKind::TooLarge, message));
    }
    Ok(bytes.into())
}
