//! Which threads are inside the index, and since when.
//!
//! Time is counted in epochs. A writer ends one after it has unlinked some nodes, and only a reader who
//! entered in that epoch or an earlier one can have found them.

use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU64, fence};

use thread_local::ThreadLocal;

use crate::raced::Raced;
use crate::safeguard::Safeguard;

const OUTSIDE: u64 = u64::MAX;

#[derive(Default)]
pub(super) struct Readers {
    epoch: Raced<AtomicU64>,
    threads: ThreadLocal<Entered>,
}

/// The epoch in which a thread entered. Only that thread writes it.
#[repr(align(128))]
struct Entered(Raced<AtomicU64>);

struct Leave<'a>(Option<&'a Entered>);

impl Readers {
    /// It may be nested, and the thread then counts as inside until the outermost call ends.
    #[inline(always)]
    pub(super) fn inside<R>(&self, read: impl FnOnce() -> R) -> R {
        let own = self.threads.get().unwrap_or_else(|| self.register());
        let is_outermost = own.0.0.load(Relaxed) == OUTSIDE;
        if is_outermost {
            let epoch = self.epoch.load(SeqCst);
            own.0.store(epoch, SeqCst);
        }
        let _leave = Leave(is_outermost.then_some(own));
        read()
    }

    #[cold]
    fn register(&self) -> &Entered {
        let own = self.threads.get_or(|| Entered(Raced(AtomicU64::new(OUTSIDE))));
        // With the fence in `earliest`: either that finds this thread, or this thread sees the unlinking.
        fence(SeqCst);
        own
    }

    /// Gives the epoch that has ended.
    pub(super) fn end_epoch(&self) -> u64 {
        self.epoch.fetch_add(1, SeqCst)
    }

    /// No thread can still hold what was unlinked in an epoch before this one.
    pub(super) fn earliest(&self) -> u64 {
        fence(SeqCst);
        let entered = self.threads.iter().filter(|_| Safeguard::FreeingAwaitsReaders.holds());
        entered.map(|it| it.0.load(SeqCst)).min().unwrap_or(OUTSIDE)
    }
}

impl Drop for Leave<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(own) = self.0 {
            own.0.store(OUTSIDE, Release);
        }
    }
}
