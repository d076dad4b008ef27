//! The audit's sample: against old values that nobody announced going unnoticed.
//!
//! The auditor asks for a key, and the next hit supplies its own. So keys are picked as often as
//! they are read, and every other hit pays one load of a flag.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;
use tokio::sync::Notify;

pub(crate) struct Sampler<K> {
    wanted: AtomicBool,
    key: Mutex<Option<K>>,
    supplied: Notify,
}

impl<K> Sampler<K> {
    pub(crate) fn new() -> Self {
        Self { wanted: AtomicBool::new(false), key: Mutex::default(), supplied: Notify::new() }
    }

    #[inline]
    pub(crate) fn offer(&self, key: impl FnOnce() -> K) {
        if self.wanted.load(Relaxed) {
            self.supply(key);
        }
    }

    #[cold]
    fn supply(&self, key: impl FnOnce() -> K) {
        if self.wanted.swap(false, Relaxed) {
            *self.key.lock() = Some(key());
            self.supplied.notify_one();
        }
    }

    /// The key of the next hit.
    pub(crate) async fn next(&self) -> K {
        self.wanted.store(true, Relaxed);
        loop {
            if let Some(key) = self.key.lock().take() {
                return key;
            }
            self.supplied.notified().await;
        }
    }
}
