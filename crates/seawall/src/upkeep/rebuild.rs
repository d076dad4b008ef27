//! Builds the filter from the origin's keys, while reads and writes go on.

use std::sync::Arc;

use futures_util::TryStreamExt;

use crate::defence::gate::Generation;
use crate::defence::limit::{Permit, Priority};
use crate::flow::Engine;
use crate::{Error, Key, Value};

/// A filter for this many keys takes 25 kB, so a smaller one saves nothing.
const LEAST_CAPACITY: u64 = 10_000;

pub(super) async fn run<K: Key, V: Value>(engine: Arc<Engine<K, V>>) {
    let mut counted = None;
    loop {
        engine.gate.schedule.next().await;
        let outcome = build(&engine, &mut counted).await;
        if let Err(error) = &outcome {
            tracing::warn!(cache = %engine.name, "the filter could not be built: {error}");
        }
        engine.gate.schedule.after_build(outcome.is_ok());
        engine.gate.end_build(outcome.err().map(|error| error.to_string()));
    }
}

async fn build<K: Key, V: Value>(
    engine: &Engine<K, V>,
    counted: &mut Option<u64>,
) -> Result<(), Error> {
    let options = &engine.settings.filter;
    let mut keys = match (*counted, options.capacity) {
        (Some(keys), _) => keys.max(engine.stats().filter.keys),
        (None, Some(_)) => 0,
        (None, None) => {
            permit(engine).await.query(engine.origin.estimate_keys()).await?.unwrap_or(0)
        }
    };
    loop {
        let stated = options.capacity.filter(|capacity| *capacity >= keys);
        let capacity = stated.unwrap_or(keys.saturating_mul(2).max(LEAST_CAPACITY));
        let next = Arc::new(Generation::new(capacity, options.fp_rate)?);
        // In this order, a write is either open, over and in the scan, or added as it happens.
        engine.gate.start_build(&next);
        engine.store.open_writes().await?.iter().for_each(|name| next.insert(name));
        let Some(scanned) = scan(engine, &next).await? else { return Ok(()) };
        keys = *counted.insert(scanned);
        if keys <= capacity {
            if engine.gate.go_live(&next) {
                tracing::info!(cache = %engine.name, keys, "the filter is ready");
            }
            return Ok(());
        }
    }
}

/// The number of keys, or `None` if the gate was opened meanwhile, which voids this build.
async fn scan<K: Key, V: Value>(
    engine: &Engine<K, V>,
    next: &Arc<Generation>,
) -> Result<Option<u64>, Error> {
    let Some(mut chunks) = engine.origin.keys() else { return Ok(None) };
    let mut scanned = 0;
    while let Some(chunk) = permit(engine).await.query(chunks.try_next()).await? {
        if !engine.gate.is_building(next) {
            return Ok(None);
        }
        scanned += chunk.len() as u64;
        chunk.iter().for_each(|key| next.insert(&key.canonical()));
        tokio::task::yield_now().await;
    }
    Ok(Some(scanned))
}

/// A scan that gave up for want of a permit would have to start over, so it waits its turn.
async fn permit<K, V>(engine: &Engine<K, V>) -> Permit {
    loop {
        match engine.budget.permit(Priority::Background).await {
            Ok(permit) => return permit,
            Err(refusal) => tokio::time::sleep(refusal.retry_after().unwrap_or_default()).await,
        }
    }
}
