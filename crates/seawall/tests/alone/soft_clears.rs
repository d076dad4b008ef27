//! Suspect and outdated entries.

use seawall::{Budget, Consistency, ErrorKind};
use seawall_testkit::pause;

use super::*;

const ROWS: u64 = 200;

/// A full cache over an origin that bears 20 queries a second, whose rows have all changed since.
async fn overtaken(
    tune: fn(CacheBuilder<u64, String>) -> CacheBuilder<u64, String>,
) -> (Rows, Table) {
    let table = Table::with_rows(0..ROWS);
    let budget = Budget::builder("db").rate(20).wait(SECOND / 10).build().unwrap();
    let cache = tune(unfiltered(&table).budget(budget).ttl(3600 * SECOND)).build().await.unwrap();
    for key in 0..ROWS {
        read(&cache, key).await;
        table.set(key, "v2");
        pause(100).await;
    }
    (cache, table)
}

#[tokio::test(start_paused = true)]
async fn a_suspect_value_is_loaded_if_a_permit_is_free_and_is_otherwise_stale() {
    let (cache, table) = overtaken(|it| it).await;
    cache.soft_clear().await.unwrap();
    let started = tokio::time::Instant::now();
    for key in 0..ROWS {
        let found = cache.lookup(&key).await.unwrap();
        let expected = if key < 20 { ("v2", false) } else { ("v1", true) };
        assert_eq!((found.value().unwrap().as_str(), found.is_stale()), expected, "{key}");
    }
    assert_eq!(started.elapsed(), Duration::ZERO, "no reader waited for a permit");
    for key in 0..ROWS {
        pause(60).await;
        assert_eq!(read(&cache, key).await.unwrap(), "v2");
    }
    assert_eq!(table.queries() as u64, 2 * ROWS);
}

#[tokio::test(start_paused = true)]
async fn a_doubted_key_waits_for_a_permit_though_its_batch_has_a_suspect_value() {
    let table = Table::with_rows(0..10);
    let cache =
        ready(builder(&table).budget(Budget::builder("db").concurrency(1).build().unwrap())).await;
    read(&cache, 1).await;
    cache.soft_clear().await.unwrap();
    pause(10_000).await;
    table.set_delay(100);
    let busy = spawn_read(&cache, 2);
    pause(1).await;
    let [suspect, absent] = cache.lookup_many(&[1, 999]).await.unwrap().try_into().unwrap();
    assert!(suspect.unwrap().is_stale());
    assert!(absent.unwrap().value().is_none());
    busy.await.unwrap().unwrap();
}

#[tokio::test(start_paused = true)]
async fn an_outdated_value_is_served_at_once_and_replaced_on_spare_permits() {
    let (cache, table) = overtaken(|it| it).await;
    table.set_delay(50);
    cache.mark_outdated().await.unwrap();
    for key in 0..ROWS {
        let found = cache.lookup_local(&key).unwrap();
        assert_eq!((found.value().unwrap().as_str(), found.is_stale()), ("v1", false));
    }
    pause(100).await;
    assert!(table.queries() as u64 <= ROWS + 6, "a quarter of the burst");
    assert_eq!(read(&cache, ROWS).await, None, "a miss finds a permit");
    for key in 0..ROWS {
        pause(250).await;
        read(&cache, key).await;
    }
    pause(100).await;
    assert!(
        (0..ROWS).all(|key| cache.lookup_local(&key).unwrap().value().unwrap().as_str() == "v2")
    );
    assert_eq!(table.queries() as u64, 2 * ROWS + 1);
}

#[tokio::test(start_paused = true)]
async fn a_strict_cache_takes_both_as_void() {
    let (cache, table) = overtaken(|it| it.consistency(Consistency::Strict)).await;
    cache.mark_outdated().await.unwrap();
    assert_eq!(read(&cache, 0).await.unwrap(), "v2");
    cache.soft_clear().await.unwrap();
    table.set_failing(true);
    assert_eq!(cache.get(&0).await.unwrap_err().kind(), ErrorKind::Origin);
}

#[tokio::test(start_paused = true)]
async fn a_key_that_is_invalidated_is_no_fallback() {
    let (cache, table) = overtaken(|it| it).await;
    cache.soft_clear().await.unwrap();
    cache.invalidate(&0).await.unwrap();
    table.set_failing(true);
    assert_eq!(cache.get(&0).await.unwrap_err().kind(), ErrorKind::Origin);
    assert!(cache.lookup(&1).await.unwrap().is_stale());
}

#[tokio::test(start_paused = true)]
async fn a_soft_clear_hides_no_new_row() {
    let table = Table::with_rows([1]);
    let cache = ready(builder(&table).filter(FilterOptions::default().trust(true))).await;
    cache.delete(&1).await.unwrap();
    assert_eq!((read(&cache, 1).await, read(&cache, 2).await), (None, None));
    (1..=3).for_each(|key| table.set(key, "new"));
    cache.soft_clear().await.unwrap();
    for key in 1..=3 {
        assert_eq!(read(&cache, key).await.unwrap(), "new");
    }
    eventually("the gate rejects again", async || cache.stats().filter.rejecting).await;
}

#[tokio::test(start_paused = true)]
async fn a_load_that_began_before_a_soft_clear_is_suspect() {
    let table = Table::with_rows([1]);
    let cache = unfiltered(&table).build().await.unwrap();
    let mut hold = table.hold_next();
    let slow = spawn_read(&cache, 1);
    hold.reached().await;
    table.set(1, "v2");
    cache.soft_clear().await.unwrap();
    let later = spawn_read(&cache, 1);
    pause(1).await;
    drop(hold);
    assert_eq!(slow.await.unwrap().unwrap().unwrap(), "v1");
    assert_eq!(later.await.unwrap().unwrap().unwrap(), "v2");
}

#[tokio::test]
async fn saved_values_come_back_suspect_and_a_broken_stream_not_at_all() {
    let (table, mut saved) = (Table::with_rows([1, 2]), Vec::new());
    let cache = unfiltered(&table).build().await.unwrap();
    cache.get_many(&[1, 2, 3]).await.unwrap();
    assert!(cache.save_local(&mut saved).is_err(), "it is still running");
    cache.shutdown().await;
    assert_eq!(cache.save_local(&mut saved).unwrap(), 2);

    table.set_failing(true);
    for (length, restored) in [(saved.len(), true), (saved.len() - 1, false), (0, false)] {
        let saved = std::io::Cursor::new(saved[..length].to_vec());
        let cache = unfiltered(&table).restore_local(saved).build().await.unwrap();
        assert_eq!(cache.lookup(&1).await.ok().map(|it| it.is_stale()), restored.then_some(true));
    }
}
