//! Leases: against a stampede across nodes, and against a fill that a write has overtaken.
//!
//! Only the holder of a key's lease may fill the store, and any write revokes the lease
//! ("Scaling Memcache at Facebook", NSDI 2013). It comes with the fetch at no extra round trip.

use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;

use crate::Error;
use crate::store::{Backend, Record, Slot};

/// The right to fill one key. Filling consumes it, and dropping it hands it back.
pub(crate) struct Lease {
    store: Arc<dyn Backend>,
    slot: Slot,
    token: u64,
    spent: bool,
}

impl Lease {
    pub(crate) fn granted(store: Arc<dyn Backend>, slot: Slot, token: u64) -> Self {
        Self { store, slot, token, spent: false }
    }

    /// A renewal that fails needs no handling: the fill is refused if the lease was lost.
    pub(crate) fn renew(&self, span: Duration) -> impl Future<Output = ()> + use<> {
        let (store, slot, token) = (self.store.clone(), self.slot.clone(), self.token);
        async move { _ = store.renew(&slot, token, span).await }
    }

    /// The milliseconds that the record may be kept, or `None` if the lease was gone.
    pub(crate) async fn fill(mut self, record: &Record) -> Result<Option<i64>, Error> {
        let kept = self.store.fill(&self.slot, self.token, record).await?;
        self.spent = true;
        Ok(kept)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let (false, Ok(runtime)) = (self.spent, Handle::try_current()) {
            let (store, slot, token) = (self.store.clone(), self.slot.clone(), self.token);
            runtime.spawn(async move { store.release(&slot, token).await });
        }
    }
}
