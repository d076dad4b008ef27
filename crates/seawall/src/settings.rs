//! A cache's settings, their defaults and their ranges.

use std::fmt::Debug;
use std::ops::RangeInclusive;
use std::time::Duration;

use crate::{Error, FilterKind, FilterOptions, Follower, HotKeyOptions};

pub(crate) const MILLISECOND: Duration = Duration::from_millis(1);
pub(crate) const DAY: Duration = Duration::from_secs(24 * 3600);
pub(crate) const TEN_YEARS: Duration = Duration::from_secs(3653 * 24 * 3600);

/// How soon a write on another node shows on this one. A node's own writes always show at once.
/// With [barriers](Follower::with_barriers), the same goes for any program's commit to the origin.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Consistency {
    /// Within `max_lag`.
    Local,
    /// A new value within `max_lag`; a new row at once, so that it is never reported absent.
    #[default]
    Safe,
    /// At once, and nothing stale is served. Every read asks the store, in calls shared by all
    /// the readers that are waiting.
    Strict,
}

#[derive(Debug, Clone)]
pub(crate) struct Settings {
    pub(crate) identity: String,
    pub(crate) ttl: Duration,
    pub(crate) jitter: f64,
    pub(crate) absent_ttl: Duration,
    pub(crate) stale_while_revalidate: Duration,
    pub(crate) stale_if_error: Duration,
    pub(crate) early_refresh: f64,
    pub(crate) lease: Duration,
    pub(crate) computed: bool,
    pub(crate) compute_timeout: Duration,
    pub(crate) consistency: Consistency,
    pub(crate) max_lag: Duration,
    pub(crate) replica_lag: Duration,
    pub(crate) local_memory: u64,
    pub(crate) max_value: u64,
    pub(crate) rate: Option<u32>,
    pub(crate) cost: u32,
    pub(crate) concurrency: Option<u32>,
    pub(crate) audit_rate: f64,
    pub(crate) filter: FilterOptions,
    /// The follower that announces every new key, if one does.
    pub(crate) follower: Option<Follower>,
    /// Those that announce changes to what the values are made from.
    pub(crate) depends_on: Vec<Follower>,
    pub(crate) tags_void_absences: bool,
    pub(crate) hot_keys: HotKeyOptions,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            identity: String::new(),
            ttl: Duration::from_secs(600),
            jitter: 0.1,
            absent_ttl: Duration::from_secs(60),
            stale_while_revalidate: Duration::from_secs(30),
            stale_if_error: Duration::from_secs(600),
            early_refresh: 1.0,
            lease: Duration::from_secs(1),
            computed: false,
            compute_timeout: Duration::from_secs(10),
            consistency: Consistency::Safe,
            max_lag: Duration::from_secs(1),
            replica_lag: Duration::ZERO,
            local_memory: 64 << 20,
            max_value: 4 << 20,
            rate: None,
            cost: 1,
            concurrency: None,
            audit_rate: 0.0,
            filter: FilterOptions::default(),
            follower: None,
            depends_on: Vec::new(),
            tags_void_absences: false,
            hot_keys: HotKeyOptions::default(),
        }
    }
}

impl Settings {
    /// Each follower of the cache, once.
    pub(crate) fn followers(&self) -> Vec<&Follower> {
        let mut all = Vec::from_iter(&self.follower);
        for follower in &self.depends_on {
            if !all.iter().any(|known| known.is(follower)) {
                all.push(follower);
            }
        }
        all
    }

    /// Checks every range, and applies what one setting implies for another.
    pub(crate) fn checked(mut self) -> Result<Self, Error> {
        let any = Duration::ZERO..=TEN_YEARS;
        within("ttl", self.ttl, MILLISECOND..=TEN_YEARS)?;
        within("jitter", self.jitter, 0.0..=1.0)?;
        within("absent_ttl", self.absent_ttl, any.clone())?;
        within("stale_while_revalidate", self.stale_while_revalidate, any.clone())?;
        within("stale_if_error", self.stale_if_error, any)?;
        within("early_refresh", self.early_refresh, 0.0..=1000.0)?;
        within("lease", self.lease, 10 * MILLISECOND..=DAY)?;
        within("compute_timeout", self.compute_timeout, 10 * MILLISECOND..=DAY)?;
        within("max_lag", self.max_lag, 10 * MILLISECOND..=DAY)?;
        within("threshold", self.hot_keys.threshold, 1..=u32::MAX)?;
        within("replica_lag", self.replica_lag, Duration::ZERO..=Duration::from_secs(600))?;
        within("max_value", self.max_value, 1..=256 << 20)?;
        within("audit_rate", self.audit_rate, 0.0..=1000.0)?;
        within("concurrency", self.concurrency.unwrap_or(1), 1..=100_000)?;
        self.filter.check()?;
        if self.computed && self.audit_rate > 0.0 {
            return Err(Error::config(
                "a computed cache has no origin to audit: remove audit_rate",
            ));
        }
        // A followed change is an invalidation, which counts its key. And a row could be deleted
        // before its insert had been counted, which would take the counts of other rows.
        if self.filter.kind == FilterKind::Counting && self.follower.is_some() {
            let why = "a counting filter cannot forget the rows of an origin that is followed";
            return Err(Error::config(format!("{why}: set the filter's kind to bloom")));
        }
        if self.consistency == Consistency::Strict {
            self.stale_while_revalidate = Duration::ZERO;
            self.stale_if_error = Duration::ZERO;
        }
        Ok(self)
    }
}

pub(crate) fn within<T>(field: &str, value: T, range: RangeInclusive<T>) -> Result<(), Error>
where
    T: PartialOrd + Debug,
{
    if range.contains(&value) {
        return Ok(());
    }
    let (low, high) = range.into_inner();
    Err(Error::config(format!("{field} must be between {low:?} and {high:?}, not {value:?}")))
}

/// Names go into URLs and store keys as they are, so they hold nothing that means something there.
pub(crate) fn check_name(what: &str, name: &str) -> Result<(), Error> {
    let plain = |c: char| c.is_alphanumeric() || matches!(c, '_' | '-' | '.' | ' ' | '$');
    if name.chars().all(plain) && name.contains(char::is_alphanumeric) && name.len() <= 128 {
        return Ok(());
    }
    Err(Error::config(format!(
        "{name:?} cannot name {what}: use up to 128 letters, digits, spaces and _ - . $"
    )))
}
