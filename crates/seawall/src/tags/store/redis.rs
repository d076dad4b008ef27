//! Each slot is a string.

use std::sync::Arc;

use async_trait::async_trait;

use super::TagStore;
use crate::Error;
use crate::redis::millis;
use crate::redis::router::Router;
use crate::redis::traffic::Traffic;
use crate::settings::DAY;
use crate::store::redis::Names;

/// A segment at its largest.
const SEGMENT: Traffic = Traffic::Bulk(1 << 19);

pub(crate) struct RedisTags {
    pub(crate) router: Arc<Router>,
    pub(crate) names: Arc<Names>,
}

#[async_trait]
impl TagStore for RedisTags {
    async fn put(&self, slot: u64, segment: &[u8]) -> Result<(), Error> {
        let (key, mut set) = (self.names.tags(slot), redis::pipe());
        set.cmd("SET").arg(&key).arg(segment).arg("PX").arg(millis(DAY));
        Ok(self.router.pipeline_as(SEGMENT, &key, &set).await?)
    }

    async fn get(&self, slot: u64) -> Result<Option<Vec<u8>>, Error> {
        let key = self.names.tags(slot);
        let (bytes,): (Option<Vec<u8>>,) =
            self.router.pipeline_as(SEGMENT, &key, redis::pipe().cmd("GET").arg(&key)).await?;
        Ok(bytes)
    }
}
