//! Paces the audit, and reports what it finds.

use std::sync::Arc;

use tokio::task::JoinSet;
use tokio::time::{Duration, Instant, sleep_until};

use crate::flow::Engine;
use crate::{Key, Value};

/// The most audits under way, of which nearly all are mismatches that wait out `max_lag`.
const MAX_AUDITS: usize = 1000;

const WARN_EVERY: Duration = Duration::from_secs(60);

pub(super) async fn run<K: Key, V: Value>(engine: Arc<Engine<K, V>>, same: fn(&V, &V) -> bool) {
    let pause = Duration::from_secs_f64(engine.settings.audit_rate.recip().min(1e6));
    let (mut audits, mut reported, mut quiet_until) = (JoinSet::new(), 0, Instant::now());
    loop {
        // At a random time in each pause, or reads that repeat could always offer the same key.
        let (started, delay) = (Instant::now(), pause.mul_f64(fastrand::f64()));
        sleep_until(started + delay).await;
        let key = engine.sampler.next().await;
        while audits.try_join_next().is_some() {}
        if audits.len() < MAX_AUDITS {
            // An audit that is refused or fails proves nothing, and the next one is soon due.
            audits.spawn(engine.clone().audit(key, same));
        }
        let found = engine.mismatches();
        if found > reported && started >= quiet_until {
            tracing::warn!(
                cache = %engine.name,
                "the audit has repaired {found} entries that differed from the origin; some \
                 program writes it without telling Seawall"
            );
            (reported, quiet_until) = (found, started + WARN_EVERY);
        }
        sleep_until(started + pause).await;
    }
}
