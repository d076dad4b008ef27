//! Asking the gate alone, with no load.

use super::Engine;
use crate::defence::gate::Verdict;
use crate::key::Named;
use crate::{Key, Value};

impl<K: Key, V: Value> Engine<K, V> {
    /// False for a key that the gate rejects, on the same grounds that a read would need.
    pub(crate) async fn may_exist(&self, keys: &[Named<K>]) -> Vec<bool> {
        let evidence = &self.gather_evidence(keys).await;
        let absent = |key: &Named<K>| self.judge(key, evidence) == Verdict::Absent;
        let heard = match self.rejection_must_be_current() {
            true => keys.iter().any(absent) && self.contact.catch_up().await,
            false => self.clock.now() < self.contact.trusted_until(),
        };
        keys.iter().map(|key| !(heard && absent(key))).collect()
    }
}
