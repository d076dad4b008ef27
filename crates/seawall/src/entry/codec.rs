//! Turns what the origin said into a record for the store, and a record into an entry.

use std::sync::Arc;
use std::time::Duration;

use super::life::Life;
use super::{Entry, Kind, encode};
use crate::clock::Moment;
use crate::feed::{Epoch, FeedPosition};
use crate::jitter::lengthen;
use crate::local::memory::{Memory, Snapshot};
use crate::safeguard::Safeguard;
use crate::settings::{MILLISECOND, Settings, TEN_YEARS};
use crate::store::Record;
use crate::tags::{TagSnapshot, Tagged};
use crate::{Error, Value};

pub(crate) type ChooseTtl<K, V> = Box<dyn Fn(&K, &V) -> Option<Duration> + Send + Sync>;
pub(crate) type ChooseTags<K, V> = Box<dyn Fn(&K, &V) -> Vec<String> + Send + Sync>;
pub(crate) type Weigh<K, V> = Box<dyn Fn(&K, &V) -> u32 + Send + Sync>;

/// The settings that say how long a new entry lives.
#[derive(Clone, Copy)]
pub(crate) struct Lifetimes {
    ttl: Duration,
    absent_ttl: Duration,
    jitter: f64,
    /// How long a value is kept past its TTL, to be served stale.
    kept_stale: Duration,
}

impl Lifetimes {
    pub(crate) fn new(settings: &Settings) -> Self {
        Self {
            ttl: settings.ttl,
            absent_ttl: settings.absent_ttl,
            jitter: settings.jitter,
            kept_stale: settings.stale_while_revalidate.max(settings.stale_if_error),
        }
    }

    /// The longest that a new entry is fresh.
    pub(crate) fn longest(self, kind: Kind) -> Duration {
        lengthen(if kind == Kind::Value { self.ttl } else { self.absent_ttl }, self.jitter, 1.0)
    }

    pub(crate) fn are_shorter(self, other: Self) -> bool {
        [Kind::Value, Kind::Absence]
            .into_iter()
            .any(|kind| self.longest(kind) < other.longest(kind))
    }

    /// A record with a new version and deadlines drawn at random, and no bytes yet.
    pub(crate) fn draw(self, kind: Kind, load_time: Duration) -> Record {
        let (ttl, kept_stale) = match kind {
            Kind::Value => (self.ttl, self.kept_stale),
            Kind::Absence => (self.absent_ttl, Duration::ZERO),
        };
        let fresh = lengthen(ttl, self.jitter, fastrand::f64());
        Record {
            bytes: None,
            version: fastrand::u64(..),
            age_ms: 0,
            fresh_ms: fresh.as_millis() as i64,
            keep_ms: if ttl.is_zero() { 0 } else { (fresh + kept_stale).as_millis() as i64 },
            load_micros: load_time.as_micros().try_into().unwrap_or(u32::MAX),
        }
    }
}

/// When the store was asked for a record, and in which epoch.
#[derive(Clone, Copy)]
pub(crate) struct Asking {
    pub(crate) at: Moment,
    pub(crate) epoch: Epoch,
}

pub(crate) struct Codec<K, V> {
    pub(crate) lifetimes: Lifetimes,
    /// When the cache started. A computed one has none, since its callers choose their own lifetimes.
    pub(crate) in_force_since: Option<Moment>,
    pub(crate) max_value: u64,
    pub(crate) choose_ttl: Option<ChooseTtl<K, V>>,
    pub(crate) choose_tags: Option<ChooseTags<K, V>>,
    pub(crate) weigh: Option<Weigh<K, V>>,
    /// The cache has dependencies, and an absence could have come from any of them.
    pub(crate) tags_void_absences: bool,
}

impl<K, V: Value> Codec<K, V> {
    /// The record for what the origin has just said. `snapshot` was taken before it was asked.
    ///
    /// A caller who `states` a lifetime means it as a limit, so the jitter falls below that.
    pub(crate) fn record(
        &self,
        key: &K,
        value: Option<&V>,
        snapshot: Snapshot,
        load_time: Duration,
        states: Option<Duration>,
    ) -> Result<Record, Error> {
        let stated = states
            .map(|life| life.min(TEN_YEARS).div_f64(1.0 + self.lifetimes.jitter).max(MILLISECOND));
        let Some(value) = value else {
            let absent_ttl = stated.unwrap_or(self.lifetimes.absent_ttl);
            let record = Lifetimes { absent_ttl, ..self.lifetimes }.draw(Kind::Absence, load_time);
            let version = snapshot.soft_clears.version_of_absence(record.version);
            let load_micros = match self.tags_void_absences {
                true => absence::stamp(snapshot.tags.position),
                false => record.load_micros,
            };
            return Ok(Record { version, load_micros, ..record });
        };
        let chosen = stated.or_else(|| self.choose_ttl.as_ref()?(key, value));
        let ttl = chosen.map_or(self.lifetimes.ttl, |ttl| ttl.min(TEN_YEARS));
        let record = Lifetimes { ttl, ..self.lifetimes }.draw(Kind::Value, load_time);
        Ok(Record { bytes: Some(encode(value, snapshot.tags.position, self.max_value)?), ..record })
    }

    /// The entry for a record from the store. `None` if it cannot be read.
    pub(crate) fn decode(
        &self,
        key: &K,
        record: &Record,
        Asking { at, epoch }: Asking,
        memory: &Memory<K, V>,
    ) -> Option<Entry<V>> {
        let (entry, mut position) = Entry::decode(record, at)?;
        let entry = Entry { heard: memory.soft_clears.heard_by(record, epoch, position), ..entry };
        if entry.is_absence() && self.tags_void_absences {
            let near = FeedPosition { epoch, ..memory.tags.snapshot().position };
            position = absence::position(record.load_micros, near);
        }
        let life = self.shortened(key, &entry).unwrap_or(entry.life);
        Some(self.described(key, Entry { life, ..entry }, TagSnapshot::of_other_node(position)))
    }

    /// The life of an entry that was loaded under a longer TTL than this cache's. A value that is
    /// already too old goes stale as of the cache's start, so it can be served while it is replaced.
    pub(crate) fn shortened(&self, key: &K, entry: &Entry<V>) -> Option<Life> {
        let (since, life) = (self.in_force_since?, entry.life);
        let limit = life.born + self.lifetimes.longest(entry.kind());
        // A value that was set has no load time.
        if life.fresh_until <= limit || entry.load_micros == 0 {
            return None;
        }
        let (fresh_until, kept_stale) = match (&entry.value, &self.choose_ttl) {
            (None, _) => (limit, Duration::ZERO),
            (Some(value), Some(choose)) if choose(key, value).is_some() => return None,
            (Some(_), _) => (limit.max(since).min(life.fresh_until), self.lifetimes.kept_stale),
        };
        Some(Life {
            fresh_until,
            keep_until: life.keep_until.min(fresh_until + kept_stale),
            ..life
        })
    }

    /// Notes in an entry that this node has made what it had heard before it asked the origin.
    pub(crate) fn as_of(&self, key: &K, entry: Entry<V>, snapshot: Snapshot) -> Entry<V> {
        self.described(key, Entry { heard: snapshot.soft_clears.heard, ..entry }, snapshot.tags)
    }

    pub(crate) fn tagged(&self, key: &K, value: &V, snapshot: TagSnapshot) -> Option<Tagged> {
        snapshot.tag(&self.choose_tags.as_ref()?(key, value))
    }

    /// Gives the entry the tags and the weight that the user's functions choose for its value.
    fn described(&self, key: &K, mut entry: Entry<V>, snapshot: TagSnapshot) -> Entry<V> {
        if let Some(value) = &entry.value {
            entry.tagged = self.tagged(key, value, snapshot).map(Arc::new);
            entry.size = self.weigh.as_ref().map_or(entry.size, |weigh| weigh(key, value));
        } else if self.tags_void_absences && Safeguard::TagsVoidAbsences.holds() {
            entry.tagged = Some(Arc::new(snapshot.any_tag()));
        }
        entry
    }
}

/// A stored absence has no bytes to hold a feed position, and no use for its load time. So where tags
/// void absences, that field has the low 31 bits of its loader's number, above a set bit.
mod absence {
    use crate::feed::FeedPosition;

    pub(super) fn stamp(position: FeedPosition) -> u32 {
        (position.number as u32) << 1 | 1
    }

    /// The position with this stamp that is nearest to this node's own.
    pub(super) fn position(stamped: u32, near: FeedPosition) -> FeedPosition {
        let ahead = (stamped | 1).wrapping_sub(stamp(near)) as i32 / 2;
        FeedPosition { number: near.number.saturating_add_signed(ahead.into()), ..near }
    }

    #[test]
    fn a_stamp_is_read_across_a_wraparound() {
        let at = |number| FeedPosition { number, ..FeedPosition::default() };
        for (loaded, near) in
            [(5, 9), (9, 5), ((1 << 31) - 2, (1 << 31) + 3), (1 << 40, (1 << 40) - 1)]
        {
            assert_eq!(position(stamp(at(loaded)), at(near)), at(loaded));
        }
    }
}
