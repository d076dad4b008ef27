//! Invalidation by tag, and the audit.

use seawall::ErrorKind;
use seawall_testkit::pause;

use super::*;

/// Each row has its value and the last digit of its key as tags.
async fn tagged(table: &Table) -> Rows {
    let tags = |key: &u64, value: &String| vec![value.clone(), format!("digit={}", key % 10)];
    unfiltered(table).tags_with(tags).build().await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn only_rows_that_held_the_tag_are_loaded_again() {
    let (table, keys) = (Table::with_rows(0..100), Vec::from_iter(0..100));
    let cache = tagged(&table).await;
    cache.get_many(&keys).await.unwrap();
    table.set(3, "v2");
    cache.invalidate_tags(&["digit=3", "v2"]).await.unwrap();
    for _ in 0..2 {
        assert_eq!(*cache.get_many(&keys).await.unwrap()[3].clone().unwrap(), "v2");
    }
    cache.put(&4, "v2".into()).await.unwrap();
    cache.invalidate_tags(&["v2"]).await.unwrap();
    cache.get_many(&keys).await.unwrap();
    assert_eq!(table.batches(), [100, 10, 2]);
}

#[tokio::test(start_paused = true)]
async fn a_held_load_or_write_does_not_outlive_its_tag() {
    let table = Table::with_rows([1]);
    let cache = tagged(&table).await;
    let mut hold = table.hold_next();
    let slow = spawn_read(&cache, 1);
    hold.reached().await;
    table.set(1, "v2");
    cache.invalidate_tags(&["v1"]).await.unwrap();
    let later = spawn_read(&cache, 1);
    pause(1).await;
    drop(hold);
    assert_eq!(later.await.unwrap().unwrap().unwrap(), "v2");
    slow.await.unwrap().unwrap();

    let mut hold = table.hold_next();
    let overtake = async {
        hold.reached().await;
        table.set(1, "v4");
        cache.invalidate_tags(&["v3"]).await.unwrap();
        drop(hold);
    };
    tokio::join!(cache.put(&1, "v3".into()), overtake).0.unwrap();
    assert_eq!(read(&cache, 1).await.unwrap(), "v4");
}

#[tokio::test(start_paused = true)]
async fn a_void_value_is_no_fallback() {
    let table = Table::with_rows([1]);
    let cache = tagged(&table).await;
    read(&cache, 1).await;
    cache.invalidate_tags(&["v1"]).await.unwrap();
    table.set_failing(true);
    assert_eq!(cache.get(&1).await.unwrap_err().kind(), ErrorKind::Origin);
}

#[tokio::test(start_paused = true)]
async fn a_tag_that_is_named_faster_than_it_loads_starves_no_reader() {
    let table = Table::with_rows([1]);
    let cache = tagged(&table).await;
    table.set_delay(50);
    let reader = spawn_read(&cache, 1);
    for _ in 0..10 {
        pause(10).await;
        cache.invalidate_tags(&["v1"]).await.unwrap();
    }
    assert!(reader.is_finished() && table.queries() == 1);
}

#[tokio::test(start_paused = true)]
async fn a_cache_without_tags_says_so() {
    let cache = unfiltered(&Table::default()).build().await.unwrap();
    assert_eq!(cache.invalidate_tags(&["a"]).await.unwrap_err().kind(), ErrorKind::Config);
}

#[tokio::test(start_paused = true)]
async fn after_a_large_clear_the_budget_holds_and_memory_is_freed() {
    let (table, keys) = (Table::with_rows(0..10_000), Vec::from_iter(0..10_000));
    let cache = tagged(&table).await;
    cache.get_many(&keys).await.unwrap();
    table.set(7, "v2");
    cache.clear().await.unwrap();
    table.set_delay(1);
    let readers: Vec<_> = (0..1000).map(|key| spawn_read(&cache, key)).collect();
    for (key, reader) in (0..).zip(readers) {
        assert_eq!(reader.await.unwrap().unwrap(), table.row(key));
    }
    assert_eq!(table.peak(), 32);
    eventually("it is swept", async || cache.stats().local_entries == 1000).await;
}

/// Reads each of `keys` every 10 ms.
async fn keep_reading(cache: &Rows, keys: &[u64], seconds: u64) {
    for turn in 0..100 * seconds as usize {
        read(cache, keys[turn / 7 % keys.len()]).await;
        pause(10).await;
    }
}

#[tokio::test(start_paused = true)]
async fn the_audit_repairs_what_nobody_announced_within_its_rate() {
    let table = Table::with_rows([1, 2]);
    let cache = unfiltered(&table).audit_rate(5.0).build().await.unwrap();
    keep_reading(&cache, &[1, 2, 3], 10).await;
    assert!((45..=54).contains(&table.queries()), "{}", table.queries());
    assert_eq!(cache.stats().mismatches, 0);

    table.set(1, "v2");
    table.set(3, "new");
    keep_reading(&cache, &[1, 2, 3], 10).await;
    assert_eq!((read(&cache, 1).await, read(&cache, 3).await), (table.row(1), table.row(3)));
    assert_eq!(cache.stats().mismatches, 2);

    let idle = table.queries();
    pause(10_000).await;
    assert!(table.queries() <= idle + 1);
}

#[tokio::test(start_paused = true)]
async fn a_change_that_is_announced_within_max_lag_is_no_mismatch() {
    let table = Table::with_rows([1]);
    let cache = unfiltered(&table).audit_rate(5.0).build().await.unwrap();
    read(&cache, 1).await;
    table.set(1, "v2");
    let announce = async {
        pause(900).await;
        cache.invalidate(&1).await.unwrap();
    };
    tokio::join!(keep_reading(&cache, &[1], 3), announce);
    assert!(cache.stats().audits > 10 && cache.stats().mismatches == 0);
}
