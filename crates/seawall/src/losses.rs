//! Why a cache lost entries in bulk. Each node logs each loss once, and counts it by its cause.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Loss {
    #[default]
    Clear,
    SoftClear,
    Flush,
    Failover,
    Unanswered,
    LongRollback,
    OldNode,
    Shard,
    FellBehind,
}

/// Each cause, its name in the store and the metrics, and its sentence in the log.
const CAUSES: [(Loss, &str, &str); 9] = [
    (Loss::Clear, "clear", "the cache was cleared"),
    (
        Loss::SoftClear,
        "soft_clear",
        "each value that is cached will be loaded again when it is next read (a soft clear)",
    ),
    (
        Loss::Flush,
        "flush",
        "every entry is lost: Redis was flushed, or lost the cache's log of changes",
    ),
    (
        Loss::Failover,
        "failover",
        "every entry is lost: Redis may have lost writes, and either no running node could show \
         which, or `strict` or `after_failover` rules a repair out",
    ),
    (
        Loss::Unanswered,
        "unanswered",
        "every entry is lost: Redis's server changed, and a node did not say which writes it had made",
    ),
    (
        Loss::LongRollback,
        "long_rollback",
        "every entry is lost: Redis lost more changes than the nodes remember",
    ),
    (
        Loss::OldNode,
        "old_node",
        "every entry is lost: a node of an earlier release started the cache afresh",
    ),
    (Loss::Shard, "shard", "one shard's entries are lost: its server changed, with no repair"),
    (
        Loss::FellBehind,
        "fell_behind",
        "this node dropped the values in its memory, since it missed some changes of other nodes",
    ),
];

impl Loss {
    /// A cause that only a later release knows counts as a clear.
    #[cfg(feature = "redis")]
    pub(crate) fn named(name: &str) -> Self {
        CAUSES.iter().find(|cause| cause.1 == name).map_or(Self::Clear, |cause| cause.0)
    }
}

#[derive(Default)]
pub(crate) struct Losses([AtomicU64; CAUSES.len()]);

impl Losses {
    pub(crate) fn note(&self, cache: &str, loss: Loss) {
        let (_, cause, sentence) = CAUSES[loss as usize];
        self.0[loss as usize].fetch_add(1, Relaxed);
        match loss {
            Loss::Clear | Loss::SoftClear => tracing::info!(cache, cause, "{sentence}"),
            _ => tracing::warn!(cache, cause, "{sentence}"),
        }
    }

    pub(crate) fn carry_over(&self, old: &Self) {
        for (own, count) in self.0.iter().zip(&old.0) {
            own.fetch_max(count.load(Relaxed), Relaxed);
        }
    }

    pub(crate) fn counts(&self) -> BTreeMap<&'static str, u64> {
        CAUSES.iter().map(|(loss, name, _)| (*name, self.0[*loss as usize].load(Relaxed))).collect()
    }
}
