//! The shelf of the simulation's shared store, with the faults that Redis can have. A node that
//! runs alone has none: its mirror is the only copy of the filter.

use std::collections::BTreeMap;

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::time::{Duration, Instant};

use crate::Error;
use crate::store::shelf::{Catalog, Sealed, Shelf, SplitId, Visit};

pub(crate) struct EmbeddedShelf {
    started: Instant,
    head: Mutex<Head>,
    splits: Mutex<BTreeMap<SplitId, Split>>,
}

#[derive(Default)]
struct Head {
    keeper: Option<(u64, Instant)>,
    revision: u64,
    catalog: Option<Vec<u8>>,
}

struct Split {
    now: Sealed<Vec<u8>>,
    /// What a replica that lags has.
    before: Option<Sealed<Vec<u8>>>,
}

impl EmbeddedShelf {
    pub(crate) fn new() -> Self {
        Self { started: Instant::now(), head: Mutex::default(), splits: Mutex::default() }
    }

    /// Evicts the split that `pick` falls on, or takes back its last write.
    pub(crate) fn damage_split(&self, pick: usize, roll_back: bool) {
        let mut splits = self.splits.lock();
        let Some(id) = splits.keys().nth(pick % splits.len().max(1)).copied() else { return };
        let before = splits.remove(&id).and_then(|split| split.before).filter(|_| roll_back);
        splits.extend(before.map(|now| (id, Split { now, before: None })));
    }

    pub(crate) fn lose_catalog(&self) {
        *self.head.lock() = Head::default();
    }

    pub(super) fn flush(&self) {
        self.lose_catalog();
        self.splits.lock().clear();
    }

    /// Whether there is an image with every split in order, and no litter.
    pub(crate) fn is_whole(&self) -> bool {
        let catalog = self.head.lock().catalog.as_deref().and_then(Catalog::decode);
        let image = catalog.filter(|it| it.litter.is_empty()).and_then(|it| it.image);
        let splits = self.splits.lock();
        image.is_some_and(|image| {
            let sound = |id| splits.get(&id).is_some_and(|it| image.accepts(id, it.now.version));
            image.splits().all(sound)
        })
    }
}

#[async_trait]
impl Shelf for EmbeddedShelf {
    async fn visit(&self, node: u64, lease: Option<Duration>) -> Result<Visit, Error> {
        let (mut head, now) = (self.head.lock(), Instant::now());
        let free = head.keeper.is_none_or(|(keeper, until)| keeper == node || until <= now);
        if free && (lease.is_some() || head.keeper.is_some_and(|(keeper, _)| keeper == node)) {
            head.keeper = lease.map(|lease| (node, now + lease));
        }
        Ok(Visit {
            keeper: free && lease.is_some(),
            now_ms: (now - self.started).as_millis() as u64,
            revision: head.revision,
            catalog: head.catalog.clone(),
        })
    }

    async fn save(&self, node: u64, from: u64, to: u64, catalog: &[u8]) -> Result<bool, Error> {
        let mut head = self.head.lock();
        let ours = head.keeper.is_some_and(|(keeper, _)| keeper == node);
        let saved = ours && [from, to].contains(&head.revision);
        if saved {
            (head.revision, head.catalog) = (to, Some(catalog.into()));
        }
        Ok(saved)
    }

    async fn put(&self, id: SplitId, version: u64, cells: &[u8]) -> Result<(), Error> {
        let mut splits = self.splits.lock();
        let before = splits.remove(&id).map(|split| split.now);
        splits.insert(id, Split { now: Sealed { version, cells: cells.into() }, before });
        Ok(())
    }

    async fn get(&self, id: SplitId) -> Result<Option<Sealed<Vec<u8>>>, Error> {
        Ok(self.splits.lock().get(&id).map(|split| split.now.clone()))
    }

    async fn read(
        &self,
        id: SplitId,
        offsets: &[usize],
        length: usize,
    ) -> Result<Option<Sealed<Vec<Vec<u8>>>>, Error> {
        Ok(self.splits.lock().get(&id).map(|Split { now, .. }| Sealed {
            version: now.version,
            cells: offsets.iter().map(|at| now.cells[*at..][..length].to_vec()).collect(),
        }))
    }

    async fn patch(
        &self,
        id: SplitId,
        from: u64,
        to: u64,
        blocks: &[(usize, &[u8])],
    ) -> Result<bool, Error> {
        let mut splits = self.splits.lock();
        let Some(Split { now, before }) = splits.get_mut(&id) else { return Ok(false) };
        if now.version == from {
            *before = Some(now.clone());
            now.version = to;
            for (at, block) in blocks {
                now.cells[*at..][..block.len()].copy_from_slice(block);
            }
        }
        Ok(now.version == to)
    }

    async fn touch(&self, id: SplitId) -> Result<Option<u64>, Error> {
        Ok(self.splits.lock().get(&id).map(|split| split.now.version))
    }

    async fn delete(&self, id: SplitId) -> Result<(), Error> {
        self.splits.lock().remove(&id);
        Ok(())
    }
}
