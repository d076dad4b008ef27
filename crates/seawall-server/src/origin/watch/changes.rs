//! What some changed rows mean for each cache, in bounded memory.

use std::collections::HashSet;
use std::mem::take;
use std::sync::Arc;

use futures_util::future::{join, join_all};
use seawall::{Cache, Error, ErrorKind};
use tokio::time::{Duration, sleep};

use super::{Effect, Watch, tags};
use crate::key::ALL;
use crate::row::Row;

/// This many keys and tags are applied without waiting for the end of their transaction.
const FULL: usize = 10_000;

/// A cache that is not shut down for as long as this is held.
pub(crate) type CacheHandle = Arc<dyn AsRef<Cache<String, Row>> + Send + Sync>;

/// A cache that changes are applied to.
pub(in crate::origin) struct Target {
    pub(super) handle: CacheHandle,
    /// For a computed cache that hears only by tags: those that stand for a clear, and spare the values
    /// that were made from no table.
    pub(super) all_tags: Option<HashSet<String>>,
}

/// A key's column as the log gives it.
#[derive(Debug, Clone, PartialEq)]
pub(in crate::origin) enum Cell {
    Text(String),
    /// NULL, or a value that no key can name.
    Nameless,
    /// The log leaves it out. After an update, that means that it is unchanged.
    Omitted,
    Unreadable,
}

/// How much of a cache a change reaches, least first.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::origin) enum Reach {
    /// Only the keys and tags that the log names.
    #[default]
    Keys,
    /// Every row has gained a column.
    Outdated,
    /// Any row may have changed, and none is known to have.
    Suspect,
    All,
}

#[derive(Debug, Clone, Default, PartialEq)]
struct Touched {
    keys: HashSet<String>,
    tags: HashSet<String>,
    reach: Reach,
}

pub(in crate::origin) struct Changes(Vec<Touched>);

impl Changes {
    pub(in crate::origin) fn new(caches: usize) -> Self {
        Self(vec![Touched::default(); caches])
    }

    /// A row changed. `before` and `after` are the key's columns, as far as the log has them.
    pub(in crate::origin) fn row(
        &mut self,
        watch: &Watch,
        before: Option<Vec<Cell>>,
        mut after: Option<Vec<Cell>>,
    ) {
        for (old, new) in before.iter().flatten().zip(after.iter_mut().flatten()) {
            if *new == Cell::Omitted {
                *new = old.clone();
            }
        }
        before.into_iter().chain(after).for_each(|cells| self.image(watch, &cells));
    }

    /// A row was or is as `cells` say.
    pub(super) fn image(&mut self, watch: &Watch, cells: &[Cell]) {
        if self.clears(watch.cache) || cells.contains(&Cell::Nameless) {
            return;
        }
        let parts =
            cells.iter().map(|cell| if let Cell::Text(text) = cell { Some(text) } else { None });
        let (touched, table) = (&mut self.0[watch.cache], &watch.table.name);
        // A row whose key is not of the key type cannot be asked for.
        match (watch.effect, parts.collect::<Option<Vec<_>>>()) {
            (Effect::Clear, _) | (_, None) => self.table(watch, Reach::All),
            (Effect::Key, _) if watch.spec.is_all() => touched.keys.extend([ALL.into()]),
            (Effect::Key, Some(parts)) => {
                let key = watch.spec.join(&parts).ok();
                touched.keys.extend(key.filter(|key| key.len() <= seawall::MAX_KEY_BYTES));
            }
            (Effect::RowTag, Some(parts)) => {
                let value = watch.spec.join(&parts).ok();
                touched.tags.extend(value.map(|it| tags::of_row(table, &watch.key[0].name, &it)));
            }
            (Effect::TableTag, _) => touched.tags.extend([tags::any_row(table)]),
        }
    }

    /// Something has happened to the watch's table as a whole.
    pub(in crate::origin) fn table(&mut self, watch: &Watch, reach: Reach) {
        match reach {
            Reach::All if watch.is_computed && watch.names_tags() => {
                self.0[watch.cache].tags.insert(tags::every_row(&watch.table.name));
            }
            Reach::All => self.cache(watch.cache),
            _ => self.widen(watch.cache, reach),
        }
    }

    /// Any row of the cache may have changed.
    pub(in crate::origin) fn cache(&mut self, cache: usize) {
        self.0[cache] = Touched { reach: Reach::All, ..Touched::default() };
    }

    pub(in crate::origin) fn everything(&mut self) {
        (0..self.0.len()).for_each(|cache| self.cache(cache));
    }

    pub(in crate::origin) fn suspect_everything(&mut self) {
        (0..self.0.len()).for_each(|cache| self.widen(cache, Reach::Suspect));
    }

    pub(in crate::origin) fn widen(&mut self, cache: usize, reach: Reach) {
        self.0[cache].reach = reach.max(self.0[cache].reach);
    }

    /// Whether the cache's single rows no longer matter.
    pub(in crate::origin) fn clears(&self, cache: usize) -> bool {
        self.0[cache].reach == Reach::All
    }

    pub(in crate::origin) fn is_empty(&self) -> bool {
        self.names() == 0 && self.0.iter().all(|touched| touched.reach == Reach::Keys)
    }

    pub(in crate::origin) fn is_full(&self) -> bool {
        self.names() >= FULL
    }

    fn names(&self) -> usize {
        self.0.iter().map(|touched| touched.keys.len() + touched.tags.len()).sum()
    }

    /// Every cache gets its changes, even if another fails.
    pub(in crate::origin) async fn apply(&mut self, targets: &[Target]) -> Result<(), Error> {
        let each = targets.iter().zip(&mut self.0).map(|(it, touched)| take(touched).apply(it));
        join_all(each).await.into_iter().collect()
    }
}

impl Touched {
    async fn apply(mut self, Target { handle, all_tags }: &Target) -> Result<(), Error> {
        let cache = (**handle).as_ref();
        match (self.reach, all_tags) {
            (Reach::Keys, _) => {}
            (Reach::Outdated, _) => cache.mark_outdated().await?,
            (Reach::Suspect, _) => cache.soft_clear().await?,
            (Reach::All, Some(all_tags)) => self.tags.clone_from(all_tags),
            (Reach::All, None) => return cache.clear().await,
        }
        let (keys, tags) = (Vec::from_iter(self.keys), Vec::from_iter(self.tags));
        let keys = async {
            for keys in keys.chunks(1000) {
                patiently(|| cache.invalidate_many(keys)).await?;
            }
            Ok(())
        };
        let tags = async {
            for tags in tags.chunks(1000) {
                patiently(|| cache.invalidate_tags(tags)).await?;
            }
            Ok(())
        };
        let (keys, tags) = join(keys, tags).await;
        keys.and(tags)
    }
}

/// An error ends the follower's turn, and the next one starts a large transaction from its
/// beginning. So a store that stumbles gets a few more tries.
async fn patiently<F: Future<Output = Result<(), Error>>>(
    invalidate: impl Fn() -> F,
) -> Result<(), Error> {
    for pause in [50, 250, 700].map(Duration::from_millis) {
        match invalidate().await {
            Err(error) if error.kind() == ErrorKind::Store => sleep(pause).await,
            outcome => return outcome,
        }
    }
    invalidate().await
}
