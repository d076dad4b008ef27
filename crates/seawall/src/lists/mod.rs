//! Ranked lists: a cache's rows in the order of a score.
//!
//! **Prevents** a query for each page of a leaderboard, and pages that a write has outdated.
//!
//! **Invariant:** every key is placed as its row now is, or else the feed names it after the list's
//! checkpoint. [`store`] has the whole rule.
//!
//! **Cost:** a change pays one addition, whatever lists there are. A page that is not held locally
//! pays one round trip, and more if the list is behind the feed.
//!
//! ```text
//! mod, request, page, origin, score   what users see
//! ranking                             the order of steps for a page
//! member                              a row's place in a list, as bytes that sort
//! revision                            when a page that is held locally is outdated
//! upkeep                              places the rows that this node writes
//! store                               the sorted sets: their trait, embedded twin and Redis side
//! ```

pub(crate) mod member;
mod origin;
mod page;
pub(crate) mod ranking;
mod request;
pub(crate) mod revision;
#[cfg(test)]
mod schedules;
mod score;
pub(crate) mod store;
mod upkeep;

use std::sync::Arc;

use serde::Serialize;
use tokio_util::sync::DropGuard;

pub(crate) use self::origin::AnyListOrigin;
pub use self::origin::{ListOrigin, ListQuery};
pub use self::page::{Item, Page};
use self::ranking::Ranking;
pub use self::request::PageRequest;
pub use self::score::Score;
use self::store::ListSpec;
use crate::settings::{check_name, within};
use crate::{Cache, Error, Key, MAX_BATCH_KEYS, Value};

/// A cache's rows, ranked by a score: whole, or one list for each group. Clones share it.
///
/// The best rows of each group are held in a sorted set, which every write and invalidation of the
/// cache keeps right, on whichever node it is made. The list takes its TTLs, consistency and
/// budget from the cache.
///
/// ```
/// use seawall::{Cache, ListOrigin, ListQuery, OriginError, Score};
///
/// struct BySales;
///
/// impl ListOrigin<u64, u32> for BySales {
///     fn place(&self, sales: &u32) -> Result<Option<(String, Score)>, OriginError> {
///         Ok(Some((String::new(), Score::from(*sales))))
///     }
///
///     async fn load(&self, query: &ListQuery<u64>) -> Result<Vec<(u64, Score)>, OriginError> {
///         // SELECT id, sales FROM products ... ORDER BY sales DESC, id LIMIT ... OFFSET ...
/// #       Ok(vec![(2, 20.into()), (1, 10.into())])
///     }
/// }
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), seawall::Error> {
/// # let load = |id: u64| async move { Ok::<_, OriginError>(Some(id as u32 * 10)) };
/// # let sales = Cache::builder("sales", load).build().await?;
/// let best_sellers = sales.list("best_sellers", BySales).keep(100).build()?;
/// let page = best_sellers.page("", 20).await?;
/// assert_eq!((page.items[0].key, *page.items[0].value), (2, 20));
/// # Ok(())
/// # }
/// ```
pub struct List<K, V> {
    ranking: Arc<Ranking<K, V>>,
    /// Keeps the cache running, and stops the list's own task when the last clone goes.
    alive: Arc<(Cache<K, V>, DropGuard)>,
}

/// Sets up a [`List`].
#[must_use]
pub struct ListBuilder<K, V> {
    cache: Cache<K, V>,
    origin: Box<dyn AnyListOrigin<K, V>>,
    name: String,
    identity: String,
    ascending: bool,
    keep: usize,
    max_rows: usize,
}

/// What a list has done on this node.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct ListStats {
    /// Pages asked for.
    pub reads: u64,
    /// Pages whose order came from this node's memory, with no look at the sorted set.
    pub local_hits: u64,
    /// Pages refused by a limit, the origin's budget or a breaker.
    pub refused: u64,
    /// Pages that ended in any other error.
    pub failed: u64,
    /// List queries sent to the origin. Loads of rows count in the cache's own `queries`.
    pub queries: u64,
    /// The time that those which have ended took, together.
    pub query_seconds: f64,
    /// The error that its queries are failing with, as for [`Stats::failing`](crate::Stats::failing).
    pub failing: Option<String>,
    /// Why its queries are being refused, if one was in the last two seconds.
    pub refusing: Option<String>,
    /// Whether so many of its queries have failed that only probes are sent.
    pub breaker_open: bool,
}

impl<K: Key, V: Value> Cache<K, V> {
    /// Starts setting up a ranked list of this cache's rows.
    pub fn list(
        &self,
        name: impl Into<String>,
        origin: impl ListOrigin<K, V>,
    ) -> ListBuilder<K, V> {
        ListBuilder {
            cache: self.clone(),
            origin: Box::new(origin),
            name: name.into(),
            identity: String::new(),
            ascending: false,
            keep: 1000,
            max_rows: 200_000,
        }
    }
}

impl<K: Key, V: Value> ListBuilder<K, V> {
    /// Whether the lowest score comes first. Default: false.
    pub fn ascending(self, ascending: bool) -> Self {
        Self { ascending, ..self }
    }

    /// How many rows of each group are held, up to 10,000. Default: 1,000.
    pub fn keep(self, keep: usize) -> Self {
        Self { keep, ..self }
    }

    /// How many rows are held in all. Past it, the groups that would expire first are dropped.
    /// Default: 200,000.
    pub fn max_rows(self, max_rows: usize) -> Self {
        Self { max_rows, ..self }
    }

    /// Says how rows are ranked, such as the columns of the score and the group. Nodes share a list
    /// only if this, its name and its settings are the same. Default: empty.
    pub fn identity(self, identity: impl Into<String>) -> Self {
        Self { identity: identity.into(), ..self }
    }

    /// Checks the settings and starts the list. Nothing is loaded until a page is read.
    pub fn build(self) -> Result<List<K, V>, Error> {
        let Self { cache, origin, name, identity, ascending, keep, max_rows } = self;
        check_name("a list", &name)?;
        within("keep", keep, 1..=MAX_BATCH_KEYS)?;
        within("max_rows", max_rows, keep..=10_000_000)?;
        let handles = cache.list_handles();
        if handles.rows.fetcher.loader.computed {
            return Err(Error::config("a list needs a cache that loads its own rows"));
        }
        let longest_fill = 2 * handles.budget.load_deadline();
        let spec = ListSpec { name, identity, ascending, keep, max_rows, longest_fill };
        let ranking = Arc::new(Ranking::new(handles, origin, spec));
        let alive = Arc::new((cache, upkeep::start(&ranking)));
        Ok(List { ranking, alive })
    }
}

impl<K: Key, V: Value> List<K, V> {
    /// The list's name.
    pub fn name(&self) -> &str {
        &self.ranking.spec.name
    }

    /// Reads the best `limit` rows of a group, from 1 to 10,000 of them. Await the result, or first
    /// tell it where to start. A page that reaches past `keep` costs a query.
    pub fn page<'a>(&'a self, group: &'a str, limit: usize) -> PageRequest<'a, K, V> {
        PageRequest::new(&self.ranking, group, limit)
    }

    /// What the list has done on this node.
    pub fn stats(&self) -> ListStats {
        self.ranking.stats()
    }
}

impl<K, V> Clone for List<K, V> {
    fn clone(&self) -> Self {
        Self { ranking: self.ranking.clone(), alive: self.alive.clone() }
    }
}

impl<K, V> std::fmt::Debug for List<K, V> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("List").field("name", &self.ranking.spec.name).finish_non_exhaustive()
    }
}
