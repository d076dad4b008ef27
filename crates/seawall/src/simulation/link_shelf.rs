//! One node's way to the stored filter. The catalog lies with the feed, and the splits elsewhere.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use super::link::{Link, Part};
use crate::Error;
use crate::store::Embedded;
use crate::store::shelf::{Sealed, Shelf, SplitId, Visit};

#[async_trait]
impl Shelf for Link {
    async fn visit(&self, node: u64, lease: Option<Duration>) -> Result<Visit, Error> {
        let call = move |to: Arc<Embedded>| async move { to.shelf.visit(node, lease).await };
        self.carry((Part::Feed, "visit"), call).await
    }

    async fn save(&self, node: u64, from: u64, to: u64, catalog: &[u8]) -> Result<bool, Error> {
        let new = catalog.to_vec();
        let call =
            move |at: Arc<Embedded>| async move { at.shelf.save(node, from, to, &new).await };
        self.carry((Part::Feed, "save"), call).await
    }

    async fn put(&self, id: SplitId, version: u64, cells: &[u8]) -> Result<(), Error> {
        let cells = cells.to_vec();
        let call = move |to: Arc<Embedded>| async move { to.shelf.put(id, version, &cells).await };
        self.carry((Part::Keys, "put"), call).await
    }

    async fn get(&self, id: SplitId) -> Result<Option<Sealed<Vec<u8>>>, Error> {
        self.carry((Part::Keys, "get"), move |to| async move { to.shelf.get(id).await }).await
    }

    async fn read(
        &self,
        id: SplitId,
        offsets: &[usize],
        length: usize,
    ) -> Result<Option<Sealed<Vec<Vec<u8>>>>, Error> {
        let at = offsets.to_vec();
        let call = move |to: Arc<Embedded>| async move { to.shelf.read(id, &at, length).await };
        self.carry((Part::Keys, "read blocks"), call).await
    }

    async fn patch(
        &self,
        id: SplitId,
        from: u64,
        to: u64,
        blocks: &[(usize, &[u8])],
    ) -> Result<bool, Error> {
        let owned: Vec<_> = blocks.iter().map(|(at, block)| (*at, block.to_vec())).collect();
        let call = move |store: Arc<Embedded>| async move {
            let blocks: Vec<_> = owned.iter().map(|(at, block)| (*at, &block[..])).collect();
            store.shelf.patch(id, from, to, &blocks).await
        };
        self.carry((Part::Keys, "patch"), call).await
    }

    async fn touch(&self, id: SplitId) -> Result<Option<u64>, Error> {
        self.carry((Part::Keys, "touch"), move |to| async move { to.shelf.touch(id).await }).await
    }

    async fn delete(&self, id: SplitId) -> Result<(), Error> {
        self.carry((Part::Keys, "delete"), move |to| async move { to.shelf.delete(id).await }).await
    }
}
