//! The list of tasks that run for as long as a cache does. Each one's code is with its feature.

use std::sync::Arc;

use crate::audit::Auditor;
use crate::budget::Reporter;
use crate::budget::store::BudgetStore;
use crate::feed::tail::Tail;
use crate::filter::upkeep::FilterUpkeep;
use crate::hot_keys::detector::HotKeyDetector;
use crate::repair::Repair;
use crate::tasks::Tasks;
use crate::write::invalidate::Invalidator;
use crate::{Budget, Error, Key, Value};

/// What is to be started. A part that the cache's settings do not call for is `None`.
pub(crate) struct Upkeep<K, V> {
    pub(crate) detector: Option<Arc<HotKeyDetector<K, V>>>,
    pub(crate) tail: Option<Tail<K, V>>,
    pub(crate) repair: Option<Repair>,
    pub(crate) invalidator: Arc<Invalidator<K, V>>,
    pub(crate) budget: Budget,
    pub(crate) budget_store: Option<Arc<dyn BudgetStore>>,
    pub(crate) auditor: Option<Auditor<K, V>>,
    pub(crate) filter: Option<FilterUpkeep<K, V>>,
}

impl<K: Key, V: Value> Upkeep<K, V> {
    /// Fails only if the store refuses this cache. A store that is down is tried again later.
    pub(crate) async fn start(self, tasks: &Tasks) -> Result<(), Error> {
        let Self { detector, tail, repair, invalidator, budget, budget_store, auditor, filter } =
            self;
        if let Some(tail) = tail {
            tail.read_once().await?;
            tasks.keep_running("the feed's reader", tail.into(), Tail::run);
            tasks.keep_running("the outbox", invalidator.clone(), Invalidator::keep_replaying);
        }
        if let Some(detector) = detector {
            tasks.keep_running("the search for hot keys", detector, HotKeyDetector::run);
        }
        if let Some(repair) = repair {
            tasks.keep_running_then("the repair", repair.into(), Repair::run, Repair::leave);
        }
        if let Some(store) = budget_store {
            let (what, reporter) = ("the budget's reporter", Reporter::join(&budget, store).await);
            tasks.keep_running_then(what, reporter.into(), Reporter::keep_current, Reporter::leave);
        }
        if let Some(auditor) = auditor {
            tasks.keep_running("the audit", auditor.into(), Auditor::run);
        }
        if invalidator.outbox.delayed.is_enabled() {
            tasks.keep_running("the repeat of changes", invalidator, Invalidator::keep_repeating);
        }
        if let Some(filter) = filter {
            let what = "the filter's upkeep";
            tasks.keep_running_then(what, filter.into(), FilterUpkeep::run, FilterUpkeep::resign);
        }
        Ok(())
    }
}
