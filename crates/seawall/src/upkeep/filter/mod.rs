//! Gets this node a filter, and keeps the store's copy of it whole and current.
//!
//! ```text
//! scan     reads the origin's keys into splits
//! desk     this node's view of the catalog, and the keeper's lease
//! tend     short work, twice a second: fold the feed into the image, check it, repair, sweep
//! supply   long work, one job at a time: load an image, publish the mirror, or build
//! ```

mod desk;
mod scan;
mod supply;
mod tend;

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use self::desk::Desk;
use self::scan::Builder;
use crate::flow::Engine;
use crate::signal::Signal;
use crate::store::Change;
use crate::store::shelf::Shelf;
use crate::{Error, ErrorKind, Key, Value};

/// How often a node reads the catalog, and the keeper does its round.
const TICK: Duration = Duration::from_millis(500);

/// One node's share of the work on a filter that a fleet has in common.
struct Steward<'a, K, V> {
    engine: &'a Engine<K, V>,
    shelf: &'a dyn Shelf,
    desk: tokio::sync::Mutex<Desk>,
    /// The number of rounds so far, and whether the last one found this node the keeper.
    rounds: Signal<(u64, bool)>,
    /// The image that this node is writing, which is litter to any other keeper.
    draft: Mutex<Option<u64>>,
}

/// A keeper that is shut down resigns, so that the next need not wait for its lease to lapse.
pub(super) fn start<K: Key, V: Value>(engine: &Arc<Engine<K, V>>) {
    let (farewells, engine) = (&engine.farewells, engine.clone());
    farewells.spawn(async move {
        engine.closed.run_until_cancelled(run(&engine)).await;
        let keeper = std::mem::take(&mut engine.gate.report.lock().keeper);
        if let Some(shelf) = engine.store.shelf().filter(|_| keeper) {
            let _ = shelf.visit(engine.node, None).await;
        }
    });
}

async fn run<K: Key, V: Value>(engine: &Engine<K, V>) {
    let Some(shelf) = engine.store.shelf() else {
        let mut builder = Builder::new(engine);
        loop {
            engine.gate.schedule.next().await;
            note_build(engine, builder.mirror(0).await);
        }
    };
    let steward = Steward {
        engine,
        shelf,
        desk: Desk::new().into(),
        rounds: Signal::default(),
        draft: Mutex::default(),
    };
    tokio::join!(biased; steward.tend(), steward.supply(), pass_on_requests(engine));
}

async fn pass_on_requests<K, V>(engine: &Engine<K, V>) {
    loop {
        engine.gate.schedule.requested().await;
        while engine.store.append(engine.node, &[Change::Rebuild], None).await.is_err() {
            tokio::time::sleep(TICK).await;
        }
    }
}

/// Gives whether the build failed.
fn note_build<K, V>(engine: &Engine<K, V>, outcome: Result<(), Error>) -> bool {
    let failure = outcome.err().filter(|error| error.kind() != ErrorKind::Closed);
    if let Some(error) = &failure {
        tracing::warn!(cache = %engine.name, "the filter could not be built: {error}");
    }
    engine.gate.schedule.after_build(failure.is_none());
    engine.gate.report.lock().failure = failure.as_ref().map(Error::to_string);
    failure.is_some()
}

/// Waits until the gate has taken every event that was acknowledged before this call.
async fn catch_up<K, V>(engine: &Engine<K, V>) -> Result<(), Error> {
    // A scan may have taken an hour, so a short outage is waited out.
    for _ in 0..20 {
        if !engine.store.is_shared() || engine.contact.catch_up().await {
            return Ok(());
        }
        tokio::time::sleep(TICK).await;
    }
    Err(Error::new(ErrorKind::Store, "the store cannot be reached"))
}
