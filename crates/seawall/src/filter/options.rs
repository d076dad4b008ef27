//! The filter's settings, and the sizes that follow from them.

use std::time::Duration;

use seawall_filter::{Kind, Recipe};
use serde::{Deserialize, Serialize};

use crate::Error;
use crate::settings::{MILLISECOND, TEN_YEARS, within};

/// The settings of a cache's Bloom filter, which exists wherever the origin can list its keys.
#[derive(Debug, Clone)]
#[must_use]
pub struct FilterOptions {
    pub(crate) enabled: bool,
    pub(crate) trust: bool,
    pub(crate) fp_rate: f64,
    pub(crate) capacity: Option<u64>,
    pub(crate) kind: FilterKind,
    pub(crate) mirror: bool,
    pub(crate) build_memory: u64,
    pub(crate) max_sub_filters: u32,
    pub(crate) verify_rate: f64,
    pub(crate) rebuild_every: Duration,
}

/// How a filter forgets deleted keys.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum FilterKind {
    /// At the next rebuild.
    #[default]
    Bloom,
    /// At once, where [`Origin::write`](crate::Origin::write) proves the delete, for four times the
    /// memory.
    Counting,
}

/// One sub-filter of a [`plan`](FilterOptions::plan).
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct FilterSize {
    /// The keys that it holds.
    pub capacity: u64,
    /// Its false-positive rate when it is full.
    pub fp_rate: f64,
    /// What it takes in the store, and in each mirror.
    pub bytes: u64,
    /// The number of parts that it is stored in.
    pub splits: u64,
    /// The cells that a key sets.
    pub probes: u32,
}

impl Default for FilterOptions {
    fn default() -> Self {
        Self {
            enabled: true,
            trust: false,
            fp_rate: 0.0001,
            capacity: None,
            kind: FilterKind::Bloom,
            mirror: true,
            build_memory: 1 << 30,
            max_sub_filters: 6,
            verify_rate: 10.0,
            rebuild_every: Duration::from_secs(6 * 3600),
        }
    }
}

impl FilterOptions {
    /// Whether the two differ in `trust` at most.
    pub(crate) fn makes_same_filter(&self, other: &Self) -> bool {
        let all = |it: &Self| {
            let size = (it.fp_rate, it.capacity, it.kind, it.max_sub_filters, it.build_memory);
            (it.enabled, size, it.mirror, it.verify_rate, it.rebuild_every)
        };
        all(self) == all(other)
    }

    /// Whether to build a filter at all. Default: true.
    pub fn enabled(self, enabled: bool) -> Self {
        Self { enabled, ..self }
    }

    /// Your word that every insert goes through the cache or is announced with
    /// [`invalidate`](crate::Cache::invalidate). Only then does the gate reject keys. Without it,
    /// keys that the filter doubts share a quarter of the origin's permits. Default: false.
    pub fn trust(self, trust: bool) -> Self {
        Self { trust, ..self }
    }

    /// The share of absent keys that may pass a full filter. Default: 0.0001.
    pub fn fp_rate(self, fp_rate: f64) -> Self {
        Self { fp_rate, ..self }
    }

    /// The number of keys to make room for. Default: from the number of keys, with room to grow.
    pub fn capacity(self, keys: u64) -> Self {
        Self { capacity: Some(keys), ..self }
    }

    /// How deleted keys are forgotten. Default: [`FilterKind::Bloom`].
    pub fn kind(self, kind: FilterKind) -> Self {
        Self { kind, ..self }
    }

    /// Whether this node keeps a copy of the filter. Without one it asks the store about each key
    /// that the local tier lacks. A node that runs alone always has one. Default: true.
    pub fn mirror(self, mirror: bool) -> Self {
        Self { mirror, ..self }
    }

    /// The bytes of the filter that a node with no mirror builds at a time. Each such group of
    /// splits takes one scan of the keys. Default: 1 GiB.
    pub fn build_memory(self, bytes: u64) -> Self {
        Self { build_memory: bytes, ..self }
    }

    /// The number of sub-filters at which a rebuild folds them into one, up to 16. Default: 6.
    pub fn max_sub_filters(self, max_sub_filters: u32) -> Self {
        Self { max_sub_filters, ..self }
    }

    /// How many rejections a second are still put to the origin, to notice rows that were
    /// inserted unannounced. Default: 10.
    pub fn verify_rate(self, verify_rate: f64) -> Self {
        Self { verify_rate, ..self }
    }

    /// How often to rebuild, which forgets deleted keys. Default: 6 hours.
    pub fn rebuild_every(self, rebuild_every: Duration) -> Self {
        Self { rebuild_every, ..self }
    }

    /// The sub-filter that would be built for an origin with this many keys, and then those that
    /// would be added as it grew. Nothing is allocated.
    pub fn plan(&self, keys: u64) -> Result<Vec<FilterSize>, Error> {
        let recipe = self.recipe(keys)?;
        let subs = (0..self.max_sub_filters).map(|index| recipe.sub_filter(index));
        let sizes = subs.map(|sub| FilterSize {
            capacity: sub.capacity,
            fp_rate: sub.shape.fp_rate(sub.capacity),
            bytes: sub.shape.bytes(),
            splits: sub.shape.splits().into(),
            probes: 2 * sub.shape.probes(),
        });
        Ok(sizes.collect())
    }

    /// A stated capacity that is too small for the keys is no reason to have no filter.
    pub(crate) fn recipe(&self, keys: u64) -> Result<Recipe, Error> {
        let stated = self.capacity.filter(|capacity| *capacity >= keys);
        let capacity = stated.unwrap_or(Recipe::room_for(keys));
        Recipe::new(self.kind.cells(), capacity, self.fp_rate, self.max_sub_filters)
            .map_err(Error::config)
    }

    /// Whether a filter with this many keys was built from settings like these.
    pub(crate) fn agrees_with(&self, built: Recipe, keys: u64) -> bool {
        let stated = self.capacity.filter(|capacity| *capacity >= keys);
        let ours = Self { capacity: stated.or(Some(built.capacity())), ..self.clone() };
        ours.recipe(0).is_ok_and(|ours| ours == built)
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        within("verify_rate", self.verify_rate, 0.0..=1e6)?;
        within("rebuild_every", self.rebuild_every, 1000 * MILLISECOND..=TEN_YEARS)?;
        within("build_memory", self.build_memory, 1 << 20..=1 << 50)?;
        self.recipe(0).map(drop)
    }
}

impl FilterKind {
    pub(crate) fn cells(self) -> Kind {
        match self {
            Self::Bloom => Kind::Bloom,
            Self::Counting => Kind::Counting,
        }
    }
}
