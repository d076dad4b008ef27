//! Cache-aside as it is usually written: look, load on a miss, keep; write, then delete.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use seawall::{Origin, OriginError};

use super::database::{Database, Product};

pub(super) struct CacheAside {
    ttl: Duration,
    entries: Mutex<HashMap<u64, (Arc<Product>, Instant)>>,
}

impl CacheAside {
    pub(super) fn new(ttl: Duration) -> Self {
        Self { ttl, entries: Mutex::default() }
    }

    pub(super) async fn get(
        &self,
        database: &Database,
        key: u64,
    ) -> Result<Option<Arc<Product>>, OriginError> {
        let kept = self.entries.lock().get(&key).cloned();
        if let Some((product, _)) = kept.filter(|(_, loaded)| loaded.elapsed() < self.ttl) {
            return Ok(Some(product));
        }
        let found = database.load(&key).await?.map(Arc::new);
        self.entries.lock().extend(found.clone().map(|product| (key, (product, Instant::now()))));
        Ok(found)
    }

    pub(super) async fn sell(&self, database: &Database, key: u64) -> Result<Product, OriginError> {
        let product = database.sell(key).await?;
        self.entries.lock().remove(&key);
        Ok(product)
    }
}
