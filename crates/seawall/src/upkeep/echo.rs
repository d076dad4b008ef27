//! Repeats each change once a lagging origin must have it.

use std::sync::Arc;

use tokio::time::{Duration, sleep, timeout};

use crate::defence::echo::Echo;
use crate::flow::Engine;
use crate::{Key, Value};

pub(super) async fn run<K: Key, V: Value>(engine: Arc<Engine<K, V>>) {
    loop {
        let due = engine.echoes.due().await;
        let (mut keys, mut tags, mut all) = (Vec::new(), Vec::new(), false);
        for echo in &due {
            match echo {
                Echo::Key(name) => keys.push(name.clone()),
                Echo::Tag(tag) => tags.push(tag.clone()),
                Echo::Clear => all = true,
            }
        }
        // What the store does not hear is replayed from the backlog.
        if all {
            let _ = engine.drop_all().await;
        }
        if !all && !keys.is_empty() {
            let _ = engine.drop_keys(&keys).await;
        }
        if !all && !tags.is_empty() {
            let _ = engine.drop_tags(&tags).await;
        }
        engine.echoes.done(due.len());
    }
}

/// No other node would repeat this one's changes, so a shutdown waits for them.
pub(super) async fn finish<K: Key, V: Value>(engine: &Engine<K, V>) {
    let emptied = async {
        while engine.store.is_shared() && !engine.echoes.is_empty() {
            sleep(Duration::from_millis(10)).await;
        }
    };
    let _ = timeout(engine.settings.replica_lag + Duration::from_secs(1), emptied).await;
}
