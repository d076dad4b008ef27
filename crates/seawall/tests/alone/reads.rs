//! Values, absences, batches and the local tier.

use futures_util::FutureExt;
use seawall::{CaseBlind, ErrorKind, MAX_BATCH_KEYS, Origin, OriginError, Source};
use seawall_testkit::pause;

use super::*;

#[tokio::test(start_paused = true)]
async fn a_lookup_says_where_it_came_from_and_how_old_it_is() {
    let cache =
        unfiltered(&Table::with_rows([1])).ttl(10 * SECOND).jitter(0.0).build().await.unwrap();
    assert_eq!(cache.lookup(&1).await.unwrap().source(), Source::Origin);
    pause(4000).await;
    let hit = cache.lookup(&1).await.unwrap();
    assert_eq!((hit.source(), hit.age(), hit.fresh_for()), (Source::Local, 4 * SECOND, 6 * SECOND));
    pause(8000).await;
    assert_eq!(cache.lookup(&1).await.unwrap().stale_for(), 2 * SECOND);
    let stats = cache.stats();
    assert_eq!((stats.reads, stats.loaded, stats.local_hits, stats.stale), (3, 1, 1, 1));
}

#[tokio::test(start_paused = true)]
async fn an_absence_is_remembered_for_its_own_ttl_and_never_served_stale() {
    let table = Table::default();
    let cache = unfiltered(&table).build().await.unwrap();
    for _ in 0..1000 {
        assert_eq!(read(&cache, 7).await, None);
    }
    assert_eq!(table.queries(), 1);
    pause(67_000).await;
    table.set_failing(true);
    assert_eq!(cache.get(&7).await.unwrap_err().kind(), ErrorKind::Origin);
}

#[tokio::test(start_paused = true)]
async fn a_batch_loads_only_what_is_missing_in_one_query() {
    let table = Table::with_rows(1..=5);
    let cache = unfiltered(&table).build().await.unwrap();
    read(&cache, 2).await;
    let rows = cache.get_many(&[1, 2, 9, 3, 1]).await.unwrap();
    assert_eq!(
        rows.iter().map(Option::is_some).collect::<Vec<_>>(),
        [true, true, false, true, true]
    );
    assert_eq!(table.batches(), [1, 3]);
    let too_many = vec![1; MAX_BATCH_KEYS + 1];
    assert_eq!(cache.get_many(&too_many).await.unwrap_err().kind(), ErrorKind::TooLarge);
}

#[tokio::test(start_paused = true)]
async fn overlapping_batches_share_their_flights() {
    let table = Table::with_rows(1..=4);
    table.set_delay(50);
    let cache = unfiltered(&table).build().await.unwrap();
    let (a, b) = tokio::join!(cache.get_many(&[1, 2, 3]), cache.get_many(&[4, 3, 2]));
    assert!(a.unwrap().iter().chain(&b.unwrap()).all(Option::is_some));
    assert_eq!(table.batches(), [3, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_large_batch_from_a_closure_does_not_exhaust_its_own_budget() {
    let slow = |key: u64| async move {
        pause(100).await;
        Ok::<_, OriginError>(Some(key))
    };
    let cache = Cache::builder("rows", slow).build().await.unwrap();
    let keys: Vec<u64> = (0..2000).collect();
    let rows = cache.get_many(&keys).await.unwrap();
    assert_eq!(rows.iter().map(|row| **row.as_ref().unwrap()).collect::<Vec<_>>(), keys);
}

#[tokio::test(start_paused = true)]
async fn case_blind_keys_share_one_entry() {
    let echo = |key: CaseBlind| async move { Ok::<_, OriginError>(Some(key.as_str().to_owned())) };
    let cache = Cache::builder("users", echo).build().await.unwrap();
    cache.get(&CaseBlind::new("Ann")).await.unwrap();
    assert_eq!(cache.lookup(&CaseBlind::new("ANN")).await.unwrap().source(), Source::Local);
}

#[tokio::test(start_paused = true)]
async fn the_local_tier_stays_within_its_memory_and_keeps_the_largest_value() {
    let table = Table::default();
    (0..2000).for_each(|key| table.set(key, &"x".repeat(10_000)));
    table.set(5000, &"x".repeat(999_000));
    table.set(5001, &"x".repeat(1_000_001));
    let cache =
        unfiltered(&table).local_memory(4 << 20).max_value(1_000_000).build().await.unwrap();
    read(&cache, 5000).await;
    assert_eq!(cache.lookup(&5000).await.unwrap().source(), Source::Local);
    assert_eq!(cache.get(&5001).await.unwrap_err().kind(), ErrorKind::TooLarge);
    for key in 0..2000 {
        read(&cache, key).await;
    }
    assert!((2 << 20..=4 << 20).contains(&cache.stats().local_bytes));
}

#[tokio::test(start_paused = true)]
async fn a_value_can_choose_its_ttl() {
    let table = Table::with_rows(1..=3);
    let choose =
        |key: &u64, _: &String| [None, Some(SECOND), Some(Duration::ZERO)][*key as usize - 1];
    let cache = unfiltered(&table).jitter(0.0).ttl_with(choose).build().await.unwrap();
    assert_eq!(cache.lookup(&1).await.unwrap().fresh_for(), 600 * SECOND);
    assert_eq!(cache.lookup(&2).await.unwrap().fresh_for(), SECOND);
    read(&cache, 3).await;
    assert_eq!(cache.lookup(&3).await.unwrap().source(), Source::Origin);
}

#[tokio::test(start_paused = true)]
async fn extreme_ttls_work_or_are_refused_by_name() {
    let table = Table::with_rows([1]);
    let ten_years = 3650 * 86_400 * SECOND;
    for ttl in [Duration::from_millis(1), ten_years] {
        let builder = unfiltered(&table).ttl(ttl).jitter(1.0).stale_if_error(ten_years);
        let cache = builder.build().await.unwrap();
        for _ in 0..3 {
            assert_eq!(read(&cache, 1).await.unwrap(), "v1");
            pause(1).await;
        }
    }
    for (field, builder) in [
        ("ttl", unfiltered(&table).ttl(Duration::ZERO)),
        ("ttl", unfiltered(&table).ttl(Duration::MAX)),
        ("absent_ttl", unfiltered(&table).absent_ttl(Duration::MAX)),
        ("jitter", unfiltered(&table).jitter(f64::NAN)),
        ("fp_rate", builder(&table).filter(FilterOptions::default().fp_rate(0.0))),
    ] {
        let error = builder.build().await.unwrap_err();
        assert!(
            error.kind() == ErrorKind::Config && error.to_string().starts_with(field),
            "{error}"
        );
    }
}

#[tokio::test]
async fn a_hit_allocates_nothing_and_expires_on_the_real_clock() {
    let echo = |key: String| async move { Ok::<_, OriginError>(Some(key)) };
    let brief = |key: &String, _: &String| (key == "brief").then_some(Duration::from_millis(20));
    let cache = Cache::builder("text", echo).ttl_with(brief).build().await.unwrap();
    cache.get("lasting").await.unwrap();
    let hit = || assert!(cache.get("lasting").now_or_never().unwrap().unwrap().is_some());
    // A thread's first hit sets up its counters.
    hit();
    let allocations = allocation_counter::measure(|| (0..1000).for_each(|_| hit()));
    cache.get("brief").await.unwrap();
    assert_eq!(allocations.count_total, 0);
    pause(30).await;
    assert!(cache.lookup("brief").await.unwrap().is_stale());
}

#[tokio::test(start_paused = true)]
async fn shutdown_lets_a_write_end_and_then_refuses_new_work() {
    let table = Table::default();
    table.set_delay(100);
    let cache = builder(&table).build().await.unwrap();
    let (written, ()) = tokio::join!(cache.put(&1, "v1".into()), async {
        pause(10).await;
        cache.shutdown().await;
    });
    assert_eq!(*written.unwrap(), "v1");
    assert_eq!(cache.get(&2).await.unwrap_err().kind(), ErrorKind::Closed);
}

#[tokio::test(start_paused = true)]
async fn dropping_the_last_handle_stops_every_task() {
    drop(ready(builder(&Table::with_rows([1]))).await);
    pause(1).await;
    assert_eq!(tokio::runtime::Handle::current().metrics().num_alive_tasks(), 0);
}

#[tokio::test(start_paused = true)]
async fn an_absence_that_is_not_remembered_still_ends_the_old_value() {
    let table = Table::with_rows([1]);
    let cache = unfiltered(&table).ttl(SECOND).absent_ttl(Duration::ZERO).build().await.unwrap();
    read(&cache, 1).await;
    seawall::Origin::write(&table, &1, None).await.unwrap();
    pause(2000).await;
    assert!(cache.lookup(&1).await.unwrap().is_stale());
    pause(100).await;
    assert_eq!(read(&cache, 1).await, None);
}

/// Its values say how they were loaded.
struct Revalidating;

impl Origin<u64, String> for Revalidating {
    async fn load(&self, _: &u64) -> Result<Option<String>, OriginError> {
        Ok(Some("loaded".into()))
    }

    async fn reload(&self, _: &u64, held: &String) -> Result<Option<String>, OriginError> {
        Ok(Some(format!("{held} again")))
    }
}

#[tokio::test(start_paused = true)]
async fn a_reload_is_given_the_held_value_unless_that_was_invalidated() {
    let cache = Cache::builder("rows", Revalidating).tags_with(|_, _| vec!["all".into()]);
    let cache = cache.ttl(SECOND).jitter(0.0).stale_while_revalidate(Duration::ZERO);
    let cache = cache.build().await.unwrap();
    for way in ["key", "tag", "clear"] {
        assert_eq!(read(&cache, 1).await.unwrap(), "loaded");
        pause(1001).await;
        assert_eq!(read(&cache, 1).await.unwrap(), "loaded again");
        match way {
            "key" => cache.invalidate(&1).await.unwrap(),
            "tag" => cache.invalidate_tags(&["all"]).await.unwrap(),
            _ => cache.clear().await.unwrap(),
        }
        assert_eq!(read(&cache, 1).await.unwrap(), "loaded", "{way}");
    }
}
