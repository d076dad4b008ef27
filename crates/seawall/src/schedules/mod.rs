//! Schedule tests: two threads race through the real code, in the orders that `shuttle` picks.
//!
//! The threads can change places wherever one uses a [`Raced`](crate::raced::Raced) value. Each test
//! lies beside its feature in a `schedules.rs`, and runs twice: as the code is, and with one
//! [`Safeguard`] removed, when some order must break it.
//!
//! `shuttle` runs both on one real thread, so it tries orders of steps and no weaker memory model.
//! That fits, since every order that matters here is `SeqCst`.

mod operations;
mod threads;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use shuttle::scheduler::{DfsScheduler, PctScheduler, Scheduler};
use shuttle::{Config, Runner};

pub(crate) use self::threads::{Waiter, race, switch};
use crate::clock::Moment;
use crate::entry::Entry;
use crate::safeguard::Safeguard;
use crate::store::Record;

/// Expects `holds` to be true in every order of its [`race`], but not without the safeguard.
pub(crate) fn needs(safeguard: Safeguard, holds: fn() -> bool) {
    compare(safeguard, holds, || DfsScheduler::new(None, false));
}

/// As [`needs`], for a race that has too many orders. It tries a seeded sample of them.
pub(crate) fn needs_in_a_sample(safeguard: Safeguard, holds: fn() -> bool) {
    compare(safeguard, holds, || PctScheduler::new_from_seed(1, 2, 1000));
}

/// Expects `holds` to be true in a seeded sample of the orders, where no safeguard can be removed.
pub(crate) fn always(holds: fn() -> bool) {
    assert_eq!(count_broken(PctScheduler::new_from_seed(1, 3, 2000), holds), 0);
}

/// An entry that stays fresh throughout a test.
pub(crate) fn entry(value: u64) -> Entry<u64> {
    let (fresh_ms, keep_ms) = (60_000, 60_000);
    let record = Record { bytes: None, version: 1, age_ms: 0, fresh_ms, keep_ms, load_micros: 0 };
    Entry::new(Some(Arc::new(value)), &record, Moment(0))
}

fn compare<S: Scheduler + 'static>(safeguard: Safeguard, holds: fn() -> bool, orders: fn() -> S) {
    assert_eq!(count_broken(orders(), holds), 0, "some orders break it as it is");
    let broken = safeguard.removed(|| count_broken(orders(), holds));
    assert!(broken > 0, "no order breaks it without {safeguard:?}");
}

fn count_broken(orders: impl Scheduler + 'static, holds: fn() -> bool) -> usize {
    // A cache needs a runtime to be built in. Its background tasks never run.
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_time().start_paused(true).build().unwrap();
    let _entered = runtime.enter();
    let mut config = Config::new();
    config.stack_size = 1 << 20;
    let broken = Arc::new(AtomicUsize::new(0));
    let count = broken.clone();
    let tried = Runner::new(orders, config).run(move || {
        fastrand::seed(1);
        count.fetch_add(usize::from(!holds()), SeqCst);
    });
    println!("{broken:?} of {tried} orders break it");
    broken.load(SeqCst)
}
