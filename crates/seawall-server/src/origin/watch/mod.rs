//! Which tables' changes reach which caches, and what a changed row then means to each.
//!
//! Changes come from the database's log, if it is followed, and from writes through this node.
//!
//! ```text
//! plan      the watches that a cache's config asks for
//! watcher   what a plan comes to, which other nodes can be told
//! review    how they compare with what its query really reads
//! changes   what some changed rows mean for each cache
//! tags      the tags by which a value hears of the rows that it was made from
//! writes    tells a table's other caches of a write through one of them
//! ```

mod changes;
mod plan;
mod review;
mod tags;
mod watcher;
mod writes;

use serde::{Deserialize, Serialize};

pub(crate) use self::changes::CacheHandle;
pub(super) use self::changes::{Cell, Changes, Reach, Target};
pub(crate) use self::plan::Plan;
pub(crate) use self::tags::Tagger;
pub(super) use self::watcher::parts_of;
pub(crate) use self::watcher::{Followed, Watcher};
pub(super) use self::writes::{Image, RowImages};
pub(crate) use self::writes::{Neighbourhood, Neighbours};
use super::table::{Column, Table};
use crate::digest::short_hash;
use crate::key::KeySpec;

/// A table whose changes reach a cache.
#[derive(Clone, Serialize, Deserialize)]
pub(in crate::origin) struct Watch {
    /// The cache's place in its [`Watched`].
    #[serde(skip)]
    pub(in crate::origin) cache: usize,
    pub(in crate::origin) table: Table,
    effect: Effect,
    /// The columns that make the key or the tag, and their types.
    pub(in crate::origin) key: Vec<Column>,
    pub(in crate::origin) spec: KeySpec,
    /// If there are any, an update matters only if it changes one of them or of `key`.
    pub(in crate::origin) relevant: Vec<Column>,
    /// Its cache is a computed one, which may also hold values that no table bears on.
    is_computed: bool,
}

/// What a changed row does.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Effect {
    /// It invalidates the key that it holds.
    Key,
    /// It invalidates the tag `table.column=value`.
    RowTag,
    /// It invalidates the tag `table.*`.
    TableTag,
    Clear,
}

/// A cache that watches tables, and what its values are read through.
#[derive(Clone, Serialize, Deserialize)]
pub(in crate::origin) struct Reader {
    pub(in crate::origin) name: String,
    /// The table or view that the config names.
    pub(in crate::origin) relation: Option<Table>,
    /// Its own SQL: a query, or a table's `where`.
    pub(in crate::origin) sql: Option<String>,
    /// A new column of `relation` is not among its own.
    has_fixed_columns: bool,
    is_computed: bool,
}

/// Some caches, and the tables of one origin that they watch.
#[derive(Default, Clone)]
pub(crate) struct Watched {
    pub(in crate::origin) caches: Vec<Reader>,
    pub(in crate::origin) watches: Vec<Watch>,
}

impl Watch {
    /// Whether an update that kept these columns as they were is of no concern.
    pub(in crate::origin) fn ignores(&self, is_kept: impl Fn(&Column) -> bool) -> bool {
        !self.relevant.is_empty() && self.relevant.iter().chain(&self.key).all(is_kept)
    }

    /// Its name among the parts of its cache that following is recorded for.
    pub(in crate::origin) fn part(&self) -> String {
        let names = |columns: &[Column]| Vec::from_iter(columns.iter().map(|it| it.name.clone()));
        let what = (&self.table.quoted, self.effect, names(&self.key), names(&self.relevant));
        short_hash(&serde_json::json!(what).to_string())
    }

    fn names_tags(&self) -> bool {
        matches!(self.effect, Effect::RowTag | Effect::TableTag)
    }
}

impl Reader {
    /// Tells it from another query of the same cache.
    pub(in crate::origin) fn title(&self) -> String {
        let relation = self.relation.as_ref().map(|it| &it.quoted);
        format!(
            "{}/{}",
            self.name,
            short_hash(&serde_json::json!([relation, self.sql]).to_string())
        )
    }
}

impl Watched {
    pub(in crate::origin) fn watches_of(
        &self,
        cache: usize,
    ) -> impl Iterator<Item = &Watch> + Clone {
        self.watches.iter().filter(move |watch| watch.cache == cache)
    }

    pub(in crate::origin) fn add(&mut self, reader: &Reader, watches: &[Watch]) {
        let cache = self.caches.len();
        self.watches.extend(watches.iter().map(|watch| Watch { cache, ..watch.clone() }));
        self.caches.push(reader.clone());
    }

    /// Whether the cache reads through a view or its own query, and so may depend on any definition.
    pub(in crate::origin) fn is_derived(&self, cache: usize) -> bool {
        let own = self.caches[cache].relation.as_ref().map(|relation| &relation.quoted);
        !self.watches.iter().any(|watch| watch.cache == cache && Some(&watch.table.quoted) == own)
    }

    /// What a change to one of its tables means for the cache. In a view or custom SQL, a new column
    /// can change what a name or a `NATURAL JOIN` means.
    pub(in crate::origin) fn reach(&self, cache: usize, of_table: Reach) -> Reach {
        let Reader { has_fixed_columns, is_computed, .. } = self.caches[cache];
        match of_table {
            Reach::Outdated if is_computed => Reach::Keys,
            Reach::Outdated if self.is_derived(cache) => Reach::Suspect,
            Reach::Outdated if has_fixed_columns => Reach::Keys,
            reach => reach,
        }
    }

    /// `handles` are of its caches, in order.
    pub(in crate::origin) fn targets(&self, handles: Vec<CacheHandle>) -> Vec<Target> {
        let target = |(index, (reader, handle)): (usize, (&Reader, CacheHandle))| {
            let mut watches = self.watches_of(index);
            let tables = watches.clone().map(|watch| tags::every_row(&watch.table.name));
            let only_tags = reader.is_computed && watches.all(Watch::names_tags);
            Target { handle, all_tags: only_tags.then(|| tables.collect()) }
        };
        self.caches.iter().zip(handles).enumerate().map(target).collect()
    }
}
