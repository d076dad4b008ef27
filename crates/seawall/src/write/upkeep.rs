//! Empties the outbox: replays what the store missed, and repeats what a replica may have undone.

use std::sync::Arc;

use tokio::time::{Duration, sleep, timeout};

use super::delayed::Invalidation;
use super::invalidate::Invalidator;
use super::outbox::UnsharedRows;
use crate::feed::Change;
use crate::jitter::backoff;
use crate::safeguard::Safeguard;
use crate::{Key, Value};

const FIRST_RETRY: Duration = Duration::from_millis(20);

impl<K: Key, V: Value> Invalidator<K, V> {
    /// Whenever something is left unshared, tries again until the store has heard all of it.
    pub(crate) async fn keep_replaying(self: Arc<Self>) {
        loop {
            let mut attempt = 0;
            while !self.replay().await {
                sleep(backoff(FIRST_RETRY, self.feed.max_lag / 4, attempt, fastrand::f64())).await;
                attempt = attempt.saturating_add(1);
            }
            self.outbox.replay_wanted().await;
        }
    }

    /// Makes each delayed invalidation when it is due.
    pub(crate) async fn keep_repeating(self: Arc<Self>) {
        loop {
            let due = self.outbox.delayed.due().await;
            self.repeat(&due).await;
            self.outbox.delayed.done(due.len());
        }
    }

    async fn repeat(&self, due: &[Invalidation]) {
        let (mut keys, mut tags, mut all) = (Vec::new(), Vec::new(), false);
        let mut worst = None;
        for invalidation in due {
            match invalidation {
                Invalidation::Key(name) => keys.push(name.clone()),
                Invalidation::Tag(tag) => tags.push(tag.clone()),
                Invalidation::SoftClear(flaw) => worst = worst.max(Some(*flaw)),
                Invalidation::Clear => all = true,
            }
        }
        // A soft clear is never replayed, so one that fails is repeated again.
        if let Some(flaw) = worst.filter(|_| !all)
            && self.share_soft_clear(flaw).await.is_err()
        {
            self.outbox.delayed.add(Invalidation::SoftClear(flaw));
        }
        // Any other failure leaves the change to be replayed.
        if all {
            let _ = self.drop_all().await;
        }
        if !all && !keys.is_empty() {
            let _ = self.drop_keys(&keys).await;
        }
        if !all && !tags.is_empty() {
            let _ = self.drop_tags(&tags).await;
        }
    }

    /// For a shutdown: waits for the delayed invalidations, which no other node would make, and
    /// tries once more to share the rest. A node that is alone makes them at once, since its entries
    /// may be saved.
    pub(crate) async fn flush(&self) {
        let delayed = &self.outbox.delayed;
        if self.feed.alone {
            return self.repeat(&delayed.all()).await;
        }
        let emptied = async {
            while !delayed.is_empty() {
                sleep(Duration::from_millis(10)).await;
            }
        };
        let _ = timeout(delayed.lag + Duration::from_secs(1), emptied).await;
        if !self.replay().await {
            tracing::warn!(cache = %self.cache, "stopped with invalidations that Redis never heard, so other nodes may serve old values");
        }
    }

    /// Tries once to tell the store what it has missed. True if it has now heard everything.
    async fn replay(&self) -> bool {
        match self.outbox.unshared_rows() {
            UnsharedRows::Nothing => {}
            UnsharedRows::Clear { ticket } => {
                if self.share_clear().await.is_ok() {
                    self.outbox.remove_clear(ticket);
                }
            }
            UnsharedRows::Keys { names, ticket } => {
                let shared = names.iter().zip(self.share_keys(&names).await);
                for (name, _) in shared.filter(|(_, shared)| shared.is_ok()) {
                    // A filter that was loaded meanwhile lacks the key until its event is read back.
                    if Safeguard::ReplayTellsGate.holds() {
                        self.listeners.gate.apply(&Change::Written(name.clone()));
                    }
                    self.outbox.remove_key(name, ticket);
                }
            }
        }
        let (tags, ticket) = self.outbox.unshared_tags();
        let tags_are_shared = tags.is_empty() || self.share_tags(&tags, ticket).await.is_ok();
        tags_are_shared && matches!(self.outbox.unshared_rows(), UnsharedRows::Nothing)
    }
}
