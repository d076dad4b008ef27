//! The filter in Redis: a hash for the catalog and the keeper's lease, and a string for each split.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use super::{Catalog, FilterStore, STORED_LIFE, Sealed, SplitId, Visit};
use crate::Error;
use crate::redis::millis;
use crate::redis::router::Router;
use crate::redis::script::scripts;
use crate::redis::traffic::Traffic;
use crate::store::redis::Names;

scripts! {
    VISIT: "visit", needs_room = false;
    SAVE: "save", needs_room = false;
    PATCH: "patch", needs_room = false;
}

/// A whole split, at its largest.
const SPLIT: Traffic = Traffic::Bulk(1 << 20);

/// A split ends in this and its version, so one that was cut short has no seal.
const MAGIC: &[u8; 4] = b"SWF1";
const SEAL_BYTES: usize = 12;
const SEAL: (i64, i64) = (-(SEAL_BYTES as i64), -1);

fn seal(version: u64) -> Vec<u8> {
    [&MAGIC[..], &version.to_be_bytes()].concat()
}

fn version(seal: &[u8]) -> Option<u64> {
    Some(u64::from_be_bytes(seal.strip_prefix(MAGIC)?.try_into().ok()?))
}

pub(crate) struct RedisFilterStore {
    pub(crate) router: Arc<Router>,
    pub(crate) names: Arc<Names>,
}

impl RedisFilterStore {
    fn key_of(&self, id: SplitId) -> String {
        self.names.split(id.image, id.sub, id.split)
    }
}

#[async_trait]
impl FilterStore for RedisFilterStore {
    async fn visit(&self, node: u64, lease: Option<Duration>) -> Result<Visit, Error> {
        let arguments = (node, lease.map_or(0, millis), millis(STORED_LIFE));
        let (epoch, mark) = self.names.revision.latest();
        let key = format!("{}{mark}", self.names.filter);
        let (keeper, now_ms, revision, catalog): (_, _, _, Option<Vec<u8>>) =
            self.router.script(&VISIT, &[&key], arguments).await?;
        // Until this node has attended that epoch, it cannot tell whose the unmarked filter is.
        let is_later =
            |catalog: Catalog| catalog.image.is_some_and(|image| image.epoch().0 > epoch.0);
        if mark != self.names.revision.mark()
            && catalog.as_deref().and_then(Catalog::decode).is_some_and(is_later)
        {
            return Ok(Visit { keeper: false, now_ms, revision: 0, catalog: None });
        }
        Ok(Visit { keeper, now_ms, revision, catalog })
    }

    async fn save(&self, node: u64, from: u64, to: u64, catalog: &[u8]) -> Result<bool, Error> {
        let key = format!("{}{}", self.names.filter, self.names.revision.latest().1);
        Ok(self.router.script(&SAVE, &[&key], (node, from, to, catalog)).await?)
    }

    async fn put(&self, id: SplitId, version: u64, cells: &[u8]) -> Result<(), Error> {
        let (key, mut set) = (self.key_of(id), redis::pipe());
        set.cmd("SET").arg(&key).arg([cells, &seal(version)].concat());
        set.arg("PX").arg(millis(STORED_LIFE));
        Ok(self.router.pipeline_as(SPLIT, &key, &set).await?)
    }

    async fn get(&self, id: SplitId) -> Result<Option<Sealed<Vec<u8>>>, Error> {
        let key = self.key_of(id);
        let (bytes,): (Option<Vec<u8>>,) =
            self.router.pipeline_as(SPLIT, &key, redis::pipe().cmd("GET").arg(&key)).await?;
        Ok(bytes.and_then(|mut cells| {
            let seal = cells.split_off(cells.len().checked_sub(SEAL_BYTES)?);
            Some(Sealed { version: version(&seal)?, cells })
        }))
    }

    /// A script would cost ten times as much. The seal is read before and after instead, and the
    /// lower version counts.
    async fn read(
        &self,
        id: SplitId,
        offsets: &[usize],
        length: usize,
    ) -> Result<Option<Sealed<Vec<Vec<u8>>>>, Error> {
        let (key, mut read) = (self.key_of(id), redis::pipe());
        let blocks = offsets.iter().map(|at| (*at as i64, (at + length - 1) as i64));
        for range in [SEAL].into_iter().chain(blocks).chain([SEAL]) {
            read.cmd("GETRANGE").arg(&key).arg(range);
        }
        let mut cells: Vec<Vec<u8>> = self.router.pipeline(&key, &read).await?;
        let seals = [cells.remove(0), cells.pop().unwrap_or_default()];
        let [before, after] = seals.map(|seal| version(&seal));
        Ok(before.min(after).map(|version| Sealed { version, cells }))
    }

    async fn patch(
        &self,
        id: SplitId,
        from: u64,
        to: u64,
        blocks: &[(usize, &[u8])],
    ) -> Result<bool, Error> {
        let key = self.key_of(id);
        Ok(self.router.script(&PATCH, &[&key], (seal(from), seal(to), blocks)).await?)
    }

    async fn touch(&self, id: SplitId) -> Result<Option<u64>, Error> {
        let (key, mut touch) = (self.key_of(id), redis::pipe());
        touch.cmd("PEXPIRE").arg(&key).arg(millis(STORED_LIFE)).cmd("GETRANGE").arg(&key).arg(SEAL);
        let (_, seal): (u8, Vec<u8>) = self.router.pipeline(&key, &touch).await?;
        Ok(version(&seal))
    }

    async fn delete(&self, id: SplitId) -> Result<(), Error> {
        let key = self.key_of(id);
        Ok(self.router.pipeline(&key, redis::pipe().cmd("UNLINK").arg(&key)).await?)
    }
}
