//! What a cache says of one key, and of its reads.

use seawall::{EntryState, GateVerdict};
use tokio::time::sleep;

use super::*;

#[tokio::test(start_paused = true)]
async fn a_key_is_explained_at_each_stage_of_its_life_and_never_loaded_for_it() {
    let table = Table::with_rows([1]);
    let builder = builder(&table).ttl(10 * SECOND).jitter(0.0).stale_if_error(60 * SECOND);
    let cache = ready(builder.filter(FilterOptions::default().trust(true))).await;
    let explain = async || cache.explain(&1).await.unwrap();
    let cold = explain().await;
    assert_eq!((cold.key.as_str(), cold.gate), ("1", GateVerdict::Maybe));
    assert!(cold.local.is_none() && cold.lease_seconds.is_none() && !cold.flight);
    assert_eq!(cache.explain(&2).await.unwrap().gate, GateVerdict::Absent);

    let mut hold = table.hold_next();
    let reader = spawn_read(&cache, 1);
    hold.reached().await;
    let loading = explain().await;
    assert!(loading.flight && loading.lease_seconds.is_some());
    drop(hold);
    reader.await.unwrap().unwrap();

    for (wait, state, age, fresh) in [
        (4, EntryState::Fresh, 4.0, 6.0),
        (10, EntryState::Stale, 14.0, -4.0),
        (60, EntryState::Void, 74.0, 0.0),
    ] {
        sleep(wait * SECOND).await;
        let local = explain().await.local.unwrap();
        let seen = (local.state, local.age_seconds.round(), local.fresh_seconds.round());
        assert_eq!(seen, (state, age, fresh));
    }
    assert_eq!((table.queries(), cache.stats().reads), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn a_gate_without_grounds_or_a_filter_says_so() {
    let table = Table::with_rows([1]);
    let gate = async |cache: &Rows| cache.explain(&2).await.unwrap().gate;
    assert_eq!(gate(&unfiltered(&table).build().await.unwrap()).await, GateVerdict::Off);
    assert_eq!(gate(&ready(builder(&table)).await).await, GateVerdict::Doubted);
    let _hold = table.hold_scan();
    assert_eq!(gate(&builder(&table).build().await.unwrap()).await, GateVerdict::NotReady);
}

#[tokio::test(start_paused = true)]
async fn shared_reads_and_the_time_of_queries_are_counted() {
    let table = Table::with_rows([1]);
    table.set_delay(200);
    let cache = unfiltered(&table).build().await.unwrap();
    futures_util::future::join_all((0..10).map(|_| read(&cache, 1))).await;
    let stats = cache.stats();
    assert_eq!((stats.reads, stats.loaded, stats.shared, stats.queries), (10, 10, 9, 1));
    assert!((0.2..0.21).contains(&stats.query_seconds), "{}", stats.query_seconds);
}
