//! What a stretch of a database's log means for each cache, in bounded memory.

use std::collections::HashSet;

use seawall::{Cache, Error};

use crate::key::KeySpec;
use crate::origin::table::{Column, Table};
use crate::row::Row;

/// Past this many keys at once, a cache is cleared. Many more would overrun its feed anyway.
const MAX_KEYS: usize = 50_000;

/// A table whose changes reach a cache.
pub(in crate::origin) struct Watch {
    /// The cache's place among those of its origin that are followed.
    pub(in crate::origin) cache: usize,
    pub(in crate::origin) table: Table,
    /// The columns that hold the cache's key. With none, any change clears the cache.
    pub(in crate::origin) key: Vec<Column>,
    pub(in crate::origin) spec: KeySpec,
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

#[derive(Debug, Clone, PartialEq)]
enum Touched {
    Keys(HashSet<String>),
    All,
}

pub(in crate::origin) struct Changes(Vec<Touched>);

impl Changes {
    pub(super) fn new(caches: usize) -> Self {
        Self(vec![Touched::Keys(HashSet::new()); caches])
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
        before.into_iter().chain(after).for_each(|cells| self.key(watch, &cells));
    }

    fn key(&mut self, watch: &Watch, cells: &[Cell]) {
        let Touched::Keys(keys) = &mut self.0[watch.cache] else { return };
        if cells.contains(&Cell::Nameless) {
            return;
        }
        let parts =
            cells.iter().map(|cell| if let Cell::Text(text) = cell { Some(text) } else { None });
        match parts.collect::<Option<Vec<_>>>() {
            Some(parts) if !parts.is_empty() && keys.len() < MAX_KEYS => {
                // A row whose key is not of the key type cannot be asked for.
                let key = watch.spec.join(&parts).ok();
                keys.extend(key.filter(|key| key.len() <= seawall::MAX_KEY_BYTES));
            }
            _ => self.cache(watch.cache),
        }
    }

    /// Any row of the cache may have changed.
    pub(in crate::origin) fn cache(&mut self, cache: usize) {
        self.0[cache] = Touched::All;
    }

    pub(in crate::origin) fn everything(&mut self) {
        self.0.fill(Touched::All);
    }

    /// Whether the cache's single rows no longer matter.
    pub(in crate::origin) fn clears(&self, cache: usize) -> bool {
        self.0[cache] == Touched::All
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.iter().all(|touched| matches!(touched, Touched::Keys(keys) if keys.is_empty()))
    }

    pub(super) async fn apply(&mut self, caches: &[Cache<String, Row>]) -> Result<(), Error> {
        for (cache, touched) in caches.iter().zip(&mut self.0) {
            match std::mem::replace(touched, Touched::Keys(HashSet::new())) {
                Touched::All => cache.clear().await?,
                Touched::Keys(keys) => {
                    for keys in Vec::from_iter(keys).chunks(1000) {
                        cache.invalidate_many(keys).await?;
                    }
                }
            }
        }
        Ok(())
    }
}
