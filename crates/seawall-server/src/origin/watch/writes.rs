//! Tells a table's other caches of a write through one of them, whether or not the origin is followed.
//!
//! The write reads the columns that those caches go by before and after its change, in its own
//! transaction. They are told after the commit, and before the write is acknowledged.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use seawall::{Error, OriginError, WriteOutcome, Written};

use super::{CacheHandle, Cell, Changes, Effect, Reach, Target, Watch, Watched, Watcher};
use crate::origin::put::as_shown;
use crate::origin::table::{Column, Keyed, Quote};
use crate::row::Row;

/// The caches that watch one origin's tables. Clones share it.
#[derive(Clone, Default)]
pub(crate) struct Neighbourhood {
    residents: Arc<RwLock<Arc<Residents>>>,
    /// The quoted names of the tables that this node has written.
    written: Arc<Mutex<HashSet<String>>>,
}

#[derive(Default)]
struct Residents {
    watched: Watched,
    targets: Vec<Target>,
    /// The longest that a commit can land after its caller has given up on it.
    patience: Duration,
}

/// One cache's way to the others.
pub(crate) struct Neighbours {
    all: Neighbourhood,
    writer: String,
}

/// What one write has to tell. If the outcome is not known when it is dropped, the commit may still
/// land, so it is told then and again later.
pub(in crate::origin) struct News(Arc<Pending>);

struct Pending {
    all: Neighbourhood,
    /// The quoted name of the table that is written.
    table: String,
    /// Those of when the write began.
    residents: Arc<Residents>,
    /// By their places among the residents'.
    watches: Vec<usize>,
    columns: Vec<Column>,
    /// The row as it was and is, once the write is about to commit.
    images: Mutex<Vec<Image>>,
}

/// The writer's end of the [`News`].
pub(in crate::origin) struct RowImages(Arc<Pending>);

/// A key's row at one moment of a write.
#[derive(Clone, Default)]
pub(in crate::origin) struct Image {
    /// The cache's `where` leaves it out.
    is_hidden: bool,
    /// For each of the columns that the neighbours go by.
    cells: Vec<Cell>,
}

impl Neighbourhood {
    pub(crate) fn of(&self, cache: &str) -> Neighbours {
        Neighbours { all: self.clone(), writer: cache.into() }
    }

    /// Call it before the caches take requests. `timeout` is the origin's.
    ///
    /// In a fleet, a cache that is new to this node may have been served by another for a moment, and so
    /// have missed this node's latest writes.
    pub(crate) async fn settle(
        &self,
        origin: &str,
        caches: &[(&Watcher, CacheHandle)],
        timeout: Duration,
        in_fleet: bool,
    ) {
        let (mut watched, mut handles) = (Watched::default(), Vec::new());
        for (watcher, handle) in caches.iter().filter(|(it, _)| it.watches_any_of(origin)) {
            watcher.join(origin, &mut watched);
            handles.push(handle.clone());
        }
        let (targets, patience) = (watched.targets(handles), 2 * timeout);
        let now = Arc::new(Residents { watched, targets, patience });
        let then = std::mem::replace(&mut *self.residents.write(), now.clone());
        if in_fleet {
            let written = self.written.lock().clone();
            // A cache whose store is away passes this on when it is back.
            let _ = now.clear_newcomers(&then, |table| written.contains(table)).await;
        }
    }

    /// Lets go of the caches, which hold this in turn.
    pub(crate) fn disband(&self) {
        *self.residents.write() = Arc::default();
    }
}

impl Neighbours {
    pub(in crate::origin) fn news_of(&self, Keyed { table, columns: key, .. }: &Keyed) -> News {
        // In this order, `settle` either finds the table among the written or is found by this write.
        self.all.written.lock().insert(table.quoted.clone());
        let residents = self.all.residents.read().clone();
        let Watched { caches, watches: all } = &residents.watched;
        let is_news = |watch: &Watch| {
            // The cache that writes sees to its own key. Another node's query of its name may have another.
            let is_own = caches[watch.cache].name == self.writer
                && watch.effect == Effect::Key
                && watch.key.iter().map(|it| &it.name).eq(key.iter().map(|it| &it.name));
            watch.table.quoted == table.quoted && !(is_own && watch.is_first_of_its_cache(all))
        };
        let watches = Vec::from_iter((0..all.len()).filter(|at| is_news(&all[*at])));
        let columns = watches.iter().flat_map(|at| all[*at].key.iter().cloned()).collect();
        let (all, table) = (self.all.clone(), table.quoted.clone());
        News(Arc::new(Pending {
            all,
            table,
            watches,
            columns,
            images: Mutex::default(),
            residents,
        }))
    }
}

impl Watch {
    fn is_first_of_its_cache(&self, all: &[Self]) -> bool {
        let is_alike = |it: &&Self| it.cache == self.cache && it.table.quoted == self.table.quoted;
        all.iter().find(is_alike).is_some_and(|first| std::ptr::eq(first, self))
    }
}

impl News {
    pub(in crate::origin) fn rows(&self) -> RowImages {
        RowImages(self.0.clone())
    }

    /// Runs the write, and then tells the neighbours what it has noted in its [`rows`](Self::rows).
    pub(in crate::origin) async fn tell(
        &self,
        write: impl Future<Output = Result<Written<Row>, OriginError>>,
    ) -> Result<Written<Row>, OriginError> {
        let written = write.await;
        let outcome =
            written.as_ref().err().map_or(WriteOutcome::Committed, OriginError::write_outcome);
        let told = match outcome {
            WriteOutcome::NotCommitted => Ok(()),
            WriteOutcome::Committed => self.0.tell().await,
            WriteOutcome::Unknown => return written,
        };
        self.0.images.lock().clear();
        let untold = |why| {
            let why =
                format!("the row is written, but the table's other caches may not know yet: {why}");
            OriginError::declined(why).with_outcome(WriteOutcome::Committed)
        };
        written.and_then(|written| told.map(|()| written).map_err(untold))
    }
}

impl Drop for News {
    fn drop(&mut self) {
        // SQLite's write runs on a thread of its own, and may have yet to note anything.
        if !self.0.images.lock().is_empty() || Arc::strong_count(&self.0) > 1 {
            let pending = self.0.clone();
            tokio::spawn(async move {
                let _ = pending.tell().await;
                tokio::time::sleep(pending.residents.patience).await;
                let _ = pending.tell().await;
            });
        }
    }
}

impl Residents {
    /// Drops all that was made from these tables, for each watch that `then` did not have.
    async fn clear_newcomers(
        &self,
        then: &Self,
        is_written: impl Fn(&str) -> bool,
    ) -> Result<(), Error> {
        let named = |all: &Watched, it: &Watch| (all.caches[it.cache].name.clone(), it.part());
        let known = Vec::from_iter(then.watched.watches.iter().map(|it| named(&then.watched, it)));
        let mut changes = Changes::new(self.targets.len());
        for watch in &self.watched.watches {
            if is_written(&watch.table.quoted) && !known.contains(&named(&self.watched, watch)) {
                changes.table(watch, Reach::All);
            }
        }
        Box::pin(changes.apply(&self.targets)).await
    }
}

impl Pending {
    /// A cache that a reload has added meanwhile goes by columns that the write did not read.
    async fn tell_newcomers(&self) -> Result<(), Error> {
        let (then, now) = (&self.residents, self.all.residents.read().clone());
        match Arc::ptr_eq(then, &now) {
            true => Ok(()),
            false => now.clear_newcomers(then, |table| table == self.table).await,
        }
    }

    async fn tell(&self) -> Result<(), Error> {
        let newcomers = self.tell_newcomers().await;
        let (Residents { watched, targets, .. }, images) =
            (&*self.residents, self.images.lock().clone());
        if images.is_empty() {
            return newcomers;
        }
        let mut changes = Changes::new(targets.len());
        for Image { cells, .. } in &images {
            let mut cells = &cells[..];
            for watch in self.watches.iter().map(|at| &watched.watches[*at]) {
                changes.image(watch, cells.split_off(..watch.key.len()).unwrap_or_default());
            }
        }
        Box::pin(changes.apply(targets)).await.and(newcomers)
    }
}

impl RowImages {
    pub(in crate::origin) fn are_wanted(&self) -> bool {
        !self.0.watches.is_empty()
    }

    pub(in crate::origin) fn columns(&self) -> &[Column] {
        &self.0.columns
    }

    /// Selects what [`Image::new`] takes, for the row that `this_row` matches in the table `t`.
    /// `spell` makes a column read as a part of a key does.
    pub(in crate::origin) fn query(
        &self,
        keyed: &Keyed,
        this_row: &str,
        quote: Quote,
        spell: fn(String) -> String,
    ) -> String {
        let is_shown = match keyed.shape.hides_rows() {
            true => {
                format!("EXISTS (SELECT 1 FROM {} t WHERE {this_row})", keyed.shown_rows(quote))
            }
            false => "TRUE".into(),
        };
        let cells = self.columns().iter().map(|it| spell(format!("t.{}", quote(&it.name))));
        let selected = Vec::from_iter([is_shown].into_iter().chain(cells)).join(", ");
        format!("SELECT {selected} FROM {} t WHERE {this_row}", keyed.table.quoted)
    }

    /// Call it just before the commit, with the row as it was and is. Gives what the write means to its
    /// own cache. After an error, roll back.
    pub(in crate::origin) fn conclude(
        &self,
        written: Written<Row>,
        images: [Option<Image>; 2],
    ) -> Result<Written<Row>, OriginError> {
        let written = as_shown(written, images.each_ref().map(Image::is_shown))?;
        self.0.images.lock().extend(images.into_iter().flatten().filter(|_| self.are_wanted()));
        Ok(written)
    }
}

impl Image {
    /// A cell of `None` is NULL.
    pub(in crate::origin) fn new(
        is_shown: bool,
        cells: impl Iterator<Item = Option<String>>,
    ) -> Self {
        Self {
            is_hidden: !is_shown,
            cells: cells.map(|it| it.map_or(Cell::Nameless, Cell::Text)).collect(),
        }
    }

    pub(in crate::origin) fn is_shown(row: &Option<Self>) -> bool {
        row.as_ref().is_some_and(|row| !row.is_hidden)
    }
}
