//! One turn at changing the tier, which keeps it within its size.

use super::index::{Editor, Id, Node, OwnedNode};
use super::queues::{Queues, Standing};
use super::resident::Whole;
use crate::Key;
use crate::entry::Kind;
use crate::hot_keys::detector::HotSet;

/// One eviction passes over at most this many entries for their reads, so that no turn takes long.
const MOST_SPARED: u32 = 128;

/// Removed entries may wait for a reader up to the tier's own size, or this if that is less.
const LEAST_BACKLOG: u64 = 16 << 20;

/// What the writers keep under their lock.
#[derive(Default)]
pub(super) struct Books {
    /// The bytes that the tier may hold in all.
    pub(super) memory: u64,
    pub(super) values: Queues,
    pub(super) absences: Queues,
    pub(super) last_ticket: u8,
}

pub(super) struct Turn<'a, K, V> {
    pub(super) index: Editor<'a, Whole<K, V>>,
    pub(super) books: &'a mut Books,
    pub(super) hot: &'a HotSet<K>,
}

impl Books {
    fn capacity(&self, kind: Kind) -> u64 {
        match kind {
            Kind::Value => self.memory - self.memory / 8,
            Kind::Absence => self.memory / 8,
        }
    }

    fn queues(&mut self, kind: Kind) -> &mut Queues {
        match kind {
            Kind::Value => &mut self.values,
            Kind::Absence => &mut self.absences,
        }
    }

    /// Entries and bytes.
    pub(super) fn size(&self) -> (u64, u64) {
        (self.values.entries + self.absences.entries, self.values.bytes + self.absences.bytes)
    }
}

impl<'a, K: Key, V> Turn<'a, K, V> {
    pub(super) fn is_held_up(&mut self) -> bool {
        let is_held_up = self.index.unfreed() > self.books.memory.max(LEAST_BACKLOG);
        if is_held_up {
            self.index.give_up_large();
        }
        is_held_up
    }

    /// Gives the node back if it is not wanted or does not fit. The key's old entry goes in any case.
    pub(super) fn keep(
        &mut self,
        hash: u32,
        has_key: impl Fn(Node<'a, Whole<K, V>>) -> bool,
        new: OwnedNode<Whole<K, V>>,
        is_wanted: bool,
    ) -> Option<OwnedNode<Whole<K, V>>> {
        let (kind, weight, view) = (new.node().kind(), new.node().weight(), self.index.view);
        let mut old = view.find(hash, &has_key);
        if !is_wanted || weight > self.books.capacity(kind) / 8 * 7 {
            old.into_iter().for_each(|old| self.remove(old));
            return Some(new);
        }
        let of_kind = |old: Option<Node<'a, _>>| old.filter(|old| old.kind() == kind);
        let growth = |old| weight.saturating_sub(of_kind(old).map_or(0, Node::weight));
        // The old entry may itself be evicted to make room.
        while self.make_room(kind, growth(old)) {
            old = old.and_then(|_| view.find(hash, &has_key));
        }
        let (id, standing) = match of_kind(old) {
            Some(old) => (old.head().id(), old.head().standing()),
            None => self.enqueue(hash, kind),
        };
        new.node().head().set_standing(standing);
        self.books.queues(kind).add(weight, standing.is_proven);
        match old.map(|old| (old, self.write_off(old))) {
            Some((old, bytes)) => self.index.replace(old, bytes, id, new),
            None => self.index.insert(id, new),
        }
        None
    }

    pub(super) fn remove(&mut self, node: Node<'a, Whole<K, V>>) {
        let bytes = self.write_off(node);
        self.index.remove(node, bytes);
    }

    /// Evicts one entry, if `bytes` more would not fit. True if it did.
    pub(super) fn make_room(&mut self, kind: Kind, bytes: u64) -> bool {
        let capacity = self.books.capacity(kind);
        if self.books.queues(kind).bytes + bytes <= capacity {
            return false;
        }
        let (mut spared, mut pinned) = (0, 0);
        while let Some(id) = self.books.queues(kind).pop(capacity) {
            let Some(node) = self.find(id, kind) else { continue };
            let (weight, Standing { uses, is_proven }) = (node.weight(), node.head().standing());
            let fits = |hot: usize| pinned < hot && weight * hot as u64 <= capacity / 4;
            if uses > 0 && spared < MOST_SPARED {
                spared += 1;
            } else if self.hot.size_if_hot(|| node.key()).is_some_and(fits) {
                pinned += 1;
            } else {
                if !is_proven {
                    self.books.queues(kind).note_failed_trial(id.hash);
                }
                self.remove(node);
                return true;
            }
            let uses = if is_proven { uses.saturating_sub(1) } else { 0 };
            node.head().set_standing(Standing { uses, is_proven: true });
            let queues = self.books.queues(kind);
            queues.subtract(weight, is_proven);
            queues.add(weight, true);
            queues.push(id, true);
        }
        false
    }

    fn enqueue(&mut self, hash: u32, kind: Kind) -> (Id, Standing) {
        // A tier that never fills evicts nothing, and so would never drop the ids of removed entries.
        for _ in 0..3 {
            let Some(id) = self.books.queues(kind).pop_if_littered() else { break };
            if let Some(node) = self.find(id, kind) {
                self.books.queues(kind).push(id, node.head().standing().is_proven);
            }
        }
        // Two nodes that share an id have it queued twice, so each is found in the end.
        self.books.last_ticket = self.books.last_ticket.wrapping_add(1);
        let id = Id { hash, ticket: self.books.last_ticket };
        let queues = self.books.queues(kind);
        let is_proven = queues.is_returning(hash);
        queues.push(id, is_proven);
        (id, Standing { uses: 0, is_proven })
    }

    fn find(&self, id: Id, kind: Kind) -> Option<Node<'a, Whole<K, V>>> {
        self.index.view.find(id.hash, |node| node.head().id() == id && node.kind() == kind)
    }

    /// Gives its weight.
    fn write_off(&mut self, node: Node<'a, Whole<K, V>>) -> u64 {
        let weight = node.weight();
        self.books.queues(node.kind()).subtract(weight, node.head().standing().is_proven);
        weight
    }
}
