//! What a read and a write owe the gate, beyond naming their keys.

use std::sync::Arc;

use seawall_filter::KeyHash;

use super::Engine;
use super::read::Answer;
use crate::defence::gate::{Evidence, Verdict};
use crate::key::Named;
use crate::store::Change;
use crate::store::tally::{Settlement, Tally};
use crate::{Error, FilterKind, Key, Source, Value, WriteOutcome, Written};

/// What a write is known to have done to its row.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Proof {
    Unknown,
    Updated,
    Deleted,
    NotCommitted,
}

impl Proof {
    pub(super) fn of<V>(outcome: &Result<Written<V>, Error>) -> Self {
        match outcome.as_ref().map_err(Error::write_outcome) {
            Ok(Written::Updated(_)) => Self::Updated,
            Ok(Written::Deleted) => Self::Deleted,
            Err(Some(WriteOutcome::NotCommitted)) => Self::NotCommitted,
            _ => Self::Unknown,
        }
    }
}

impl<K: Key, V: Value> Engine<K, V> {
    /// For a node with no mirror: asks the store about the keys that the local tier has no value
    /// for. If the store cannot say, they pass.
    pub(super) async fn gather_evidence(&self, keys: &[Named<K>]) -> Evidence {
        let wanted = !self.settings.filter.mirror && self.contact.epoch(self.clock.now()).is_some();
        let image = wanted.then(|| self.gate.remote_image()).flatten();
        let Some((shelf, image)) = self.store.shelf().zip(image) else { return Evidence::NONE };
        let unknown = |key: &&Named<K>| self.local.get(&key.key).is_none_or(|it| it.is_absence());
        let hash = |key: &Named<K>| KeyHash::new(key.name.as_bytes(), image.stamp.seed);
        let hashes: Vec<_> = keys.iter().filter(unknown).map(hash).collect();
        if hashes.is_empty() || self.layers.call_store(0).is_err() {
            return Evidence::NONE;
        }
        Box::pin(Evidence::gather(shelf, image, &hashes)).await.unwrap_or(Evidence::NONE)
    }

    /// A flight checks its result against a mirror. With none, only the reader has the evidence.
    pub(super) fn review_evidence(
        self: &Arc<Self>,
        keys: &[Named<K>],
        answers: &[Option<Answer<V>>],
        evidence: &Evidence,
    ) {
        for (key, answer) in keys.iter().zip(answers).take_while(|_| !evidence.is_empty()) {
            match answer {
                Some(Ok(found)) if found.is_stale() || found.source() == Source::Local => {}
                Some(Ok(found)) if found.value().is_some() => self.note_found(&key.name, evidence),
                Some(Ok(found)) if found.source() == Source::Origin => {
                    self.gate.observe_absent(&key.name, evidence);
                }
                _ => {}
            }
        }
    }

    /// The gate's verdict. A key that this node has yet to announce may be in no filter.
    pub(super) fn judge(&self, key: &Named<K>, evidence: &Evidence) -> Verdict {
        match self.gate.judge(&key.name, evidence) {
            Verdict::Absent if !self.alone && self.backlog.covers(&key.name) => Verdict::Doubted,
            verdict => verdict,
        }
    }

    /// Whether only a reader that has caught up with the feed may take a rejection.
    pub(super) fn rejection_must_be_current(&self) -> bool {
        self.must_be_current(true) || (!self.alone && self.gate.lags())
    }

    /// What follows `begin`'s event.
    pub(super) fn opening(&self, mark: u64) -> Option<Change> {
        self.counts().then_some(Change::Tally(Tally::Opened(mark)))
    }

    /// What follows `end`'s event.
    pub(super) fn settlement(&self, change: &Change, mark: u64, proof: Proof) -> Option<Change> {
        let (name, surplus) = match (change, proof) {
            (Change::Written(name), Proof::Unknown) => (name, 1),
            (Change::Written(name), Proof::Updated | Proof::NotCommitted) => (name, 2),
            (Change::Written(name), Proof::Deleted) => (name, 3),
            (Change::Deleted(name), Proof::Deleted) => (name, 1),
            _ => return None,
        };
        let exists = matches!(proof, Proof::Unknown | Proof::Updated);
        let settled = Tally::Settled(Settlement { name: name.clone(), mark, surplus, exists });
        self.counts().then_some(Change::Tally(settled))
    }

    fn counts(&self) -> bool {
        self.settings.filter.kind == FilterKind::Counting && self.gate.is_enabled()
    }
}
