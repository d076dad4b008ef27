//! The owner of every task that runs for as long as a cache does.

mod audit;
mod budget;
mod echo;
mod feed;
mod filter;
pub(crate) mod list;

use std::sync::Arc;
use std::time::Duration;

use crate::defence::limit::Member;
use crate::flow::Engine;
use crate::policy::jitter::backoff;
use crate::store::ledger::Ledger;
use crate::{Error, Key, Value};

pub(crate) async fn start<K: Key, V: Value>(
    engine: &Arc<Engine<K, V>>,
    ledger: Option<Arc<dyn Ledger>>,
) -> Result<(), Error> {
    if engine.store.is_shared() {
        spawn(engine, feed::Tail::open(engine.clone()).await?.follow());
        spawn(engine, replay(engine.clone()));
    }
    if let Some(ledger) = ledger {
        budget::share(engine, Member::join(&engine.budget, ledger).await);
    }
    if let Some(same) = engine.choices.same.filter(|_| engine.settings.audit_rate > 0.0) {
        spawn(engine, audit::run(engine.clone(), same));
    }
    if engine.echoes.are_needed() {
        spawn(engine, echo::run(engine.clone()));
    }
    if engine.gate.is_enabled() {
        filter::start(engine);
    }
    Ok(())
}

fn spawn<K, V>(engine: &Engine<K, V>, task: impl Future<Output = ()> + Send + 'static) {
    tokio::spawn(engine.closed.clone().run_until_cancelled_owned(task));
}

/// Lets flights and writes end, and gives the store a last chance to hear what it is owed.
pub(crate) async fn stop<K: Key, V: Value>(engine: &Engine<K, V>) {
    engine.work.close();
    let _ = tokio::time::timeout(engine.budget.write_deadline(), engine.work.wait()).await;
    echo::finish(engine).await;
    if !engine.replay().await {
        tracing::warn!(cache = %engine.name, "shut down with invalidations that were never shared");
    }
    engine.closed.cancel();
    engine.farewells.close();
    engine.farewells.wait().await;
}

async fn replay<K: Key, V: Value>(engine: Arc<Engine<K, V>>) {
    let (first, longest) = (Duration::from_millis(20), engine.settings.max_lag / 4);
    loop {
        engine.backlog.added().await;
        let mut attempt = 0;
        while !engine.replay().await {
            tokio::time::sleep(backoff(first, longest, attempt, fastrand::f64())).await;
            attempt = attempt.saturating_add(1);
        }
    }
}
