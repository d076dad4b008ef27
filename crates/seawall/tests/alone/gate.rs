//! The filter: rejection, trust, verification and rebuilds.

use seawall::{Budget, ErrorKind, FilterKind, Source};
use seawall_testkit::pause;

use super::*;

fn trusted() -> FilterOptions {
    FilterOptions::default().trust(true)
}

#[tokio::test(start_paused = true)]
async fn a_million_absent_keys_cost_the_false_positive_and_verification_rates() {
    let table = Table::with_rows(0..10_000);
    let cache =
        ready(builder(&table).filter(trusted().capacity(10_000)).local_memory(4 << 20)).await;
    let rows: Vec<u64> = (0..10_000).collect();
    cache.get_many(&rows).await.unwrap();
    let before: usize = table.batches().iter().sum();
    for tenth in 0..100 {
        let keys: Vec<u64> = (0..10_000).map(|n| 1_000_000 + tenth * 10_000 + n).collect();
        assert!(cache.get_many(&keys).await.unwrap().iter().all(Option::is_none));
        pause(100).await;
    }
    // The filter is full, and has half of the rate, so 50 are expected to pass it; 105 are verified.
    let loaded = table.batches().iter().sum::<usize>() - before;
    assert!((125..=185).contains(&loaded), "{loaded}");
    for row in cache.lookup_many(&rows).await.unwrap() {
        assert_eq!(row.unwrap().source(), Source::Local);
    }
    assert!(cache.stats().filter.observed_fp_rate.unwrap() < 0.00008);
}

#[tokio::test(start_paused = true)]
async fn absences_do_not_push_out_rows_even_with_no_filter() {
    let cache = unfiltered(&Table::with_rows(0..4000)).local_memory(1 << 20).build().await.unwrap();
    let rows: Vec<u64> = (0..4000).collect();
    cache.get_many(&rows).await.unwrap();
    for start in (10_000..60_000).step_by(10_000) {
        cache.get_many(&(start..start + 10_000).collect::<Vec<_>>()).await.unwrap();
    }
    for row in cache.lookup_many(&rows).await.unwrap() {
        assert_eq!(row.unwrap().source(), Source::Local);
    }
}

#[tokio::test(start_paused = true)]
async fn an_open_gate_hides_no_row_and_a_flood_starves_no_real_key() {
    let table = Table::with_rows(0..100);
    let cache = ready(builder(&table)).await;
    assert!(!cache.stats().filter.rejecting);
    table.set_delay(20);
    for step in 0..100 {
        (0..200).for_each(|n| drop(spawn_read(&cache, 10_000 + step * 200 + n)));
        table.set(1000 + step, "new");
        let inserted = spawn_read(&cache, 1000 + step);
        let asked = tokio::time::Instant::now();
        assert_eq!(read(&cache, step).await.unwrap(), "v1");
        assert_eq!(asked.elapsed().as_millis(), 20);
        if step % 10 == 0 {
            match inserted.await.unwrap() {
                Ok(row) => assert_eq!(row.unwrap(), "new"),
                Err(error) => assert_eq!(error.kind(), ErrorKind::Overloaded),
            }
        }
    }
    assert_eq!(table.peak(), 32 / 4 + 1);
    pause(2000).await;
    assert_eq!(read(&cache, 1099).await.unwrap(), "new");
}

#[tokio::test(start_paused = true)]
async fn written_and_announced_rows_pass_the_gate() {
    let table = Table::default();
    let cache = ready(builder(&table).filter(trusted().verify_rate(0.0)).local_memory(0)).await;
    assert_eq!(cache.lookup(&1).await.unwrap().source(), Source::Filter);
    cache.put(&1, "v1".into()).await.unwrap();
    table.set(2, "v1");
    cache.invalidate(&2).await.unwrap();
    assert!(cache.get_many(&[1, 2]).await.unwrap().iter().all(Option::is_some));
}

#[tokio::test(start_paused = true)]
async fn an_unannounced_row_opens_the_gate_for_longer_each_time() {
    let table = Table::default();
    let cache = ready(builder(&table).filter(trusted())).await;
    let mut open_for = Vec::new();
    for key in 0..4 {
        table.set(key, "v1");
        assert_eq!(read(&cache, key).await.unwrap(), "v1");
        pause(2001).await;
        let opened = tokio::time::Instant::now();
        while !cache.stats().filter.rejecting {
            pause(500).await;
        }
        open_for.push(opened.elapsed());
    }
    assert!(open_for[0] >= 4 * SECOND && open_for[3] >= 39 * SECOND, "{open_for:?}");
}

#[tokio::test(start_paused = true)]
async fn a_row_announced_within_two_seconds_leaves_the_gate_shut() {
    let table = Table::default();
    let cache = ready(builder(&table).filter(trusted())).await;
    table.set(1, "v1");
    assert_eq!(read(&cache, 1).await.unwrap(), "v1");
    pause(1900).await;
    cache.invalidate(&1).await.unwrap();
    pause(1000).await;
    assert!(cache.stats().filter.rejecting);
}

#[tokio::test(start_paused = true)]
async fn a_repeated_key_is_verified_in_the_middle_of_a_flood() {
    let table = Table::default();
    let cache = ready(builder(&table).filter(trusted())).await;
    table.set(1, "v1");
    for key in 100..200 {
        read(&cache, key).await;
    }
    assert_eq!(read(&cache, 1).await, None);
    assert_eq!(read(&cache, 1).await.unwrap(), "v1");
}

#[tokio::test(start_paused = true)]
async fn with_no_permit_free_a_rejection_stands_at_once() {
    let table = Table::with_rows([1]);
    let budget = Budget::builder("db").concurrency(1).build().unwrap();
    let cache = ready(builder(&table).filter(trusted()).budget(budget)).await;
    let mut hold = table.hold_next();
    spawn_read(&cache, 1);
    hold.reached().await;
    let asked = tokio::time::Instant::now();
    assert_eq!(cache.lookup(&2).await.unwrap().source(), Source::Filter);
    assert_eq!(asked.elapsed(), Duration::ZERO);
}

#[tokio::test(start_paused = true)]
async fn a_scan_that_breaks_never_goes_live_and_is_tried_again() {
    let table = Table::with_rows(0..3000);
    table.set_scan_breaks(true);
    let cache = builder(&table).filter(trusted().verify_rate(0.0)).build().await.unwrap();
    pause(5000).await;
    let filter = cache.stats().filter;
    assert_eq!(
        (filter.state, filter.error.unwrap().as_str()),
        (FilterState::Building, "the scan broke")
    );
    assert!(read(&cache, 2999).await.is_some());
    assert!(table.scans() < 6);
    table.set_scan_breaks(false);
    eventually("the gate rejects", async || cache.stats().filter.rejecting).await;
}

#[tokio::test(start_paused = true)]
async fn a_rebuild_keeps_rows_that_its_scan_missed_and_forgets_deleted_ones() {
    let table = Table::with_rows([1]);
    let cache = ready(builder(&table).filter(trusted().verify_rate(0.0)).local_memory(0)).await;
    cache.delete(&1).await.unwrap();
    // Begun before the rebuild, committed after its scan, and never ended.
    cache.write_with(&2, async { Err("connection lost".into()) }).await.unwrap_err();
    let mut scan = table.hold_scan();
    cache.rebuild_filter();
    scan.reached().await;
    table.set(2, "v1");
    cache.put(&3, "v1".into()).await.unwrap();
    drop(scan);
    pause(10).await;
    assert_eq!(cache.lookup(&1).await.unwrap().source(), Source::Filter);
    assert!(cache.get_many(&[2, 3]).await.unwrap().iter().all(Option::is_some));
}

#[tokio::test(start_paused = true)]
async fn a_clear_voids_a_scan_that_began_before_it() {
    let table = Table::default();
    let cache = ready(builder(&table).filter(trusted().verify_rate(0.0))).await;
    let mut scan = table.hold_scan();
    cache.rebuild_filter();
    scan.reached().await;
    table.set(1, "v1");
    cache.clear().await.unwrap();
    drop(scan);
    eventually("the gate rejects", async || cache.stats().filter.rejecting).await;
    assert_eq!(read(&cache, 1).await.unwrap(), "v1");
}

#[tokio::test(start_paused = true)]
async fn the_filter_makes_room_for_more_keys_than_it_was_told_of() {
    let table = Table::with_rows(0..500);
    let cache = ready(builder(&table).filter(trusted().capacity(100))).await;
    for key in 500..30_000 {
        table.set(key, "v1");
        cache.invalidate(&key).await.unwrap();
    }
    pause(3000).await;
    let filter = cache.stats().filter;
    assert!(filter.keys > 29_990 && filter.expected_fp_rate < 0.0001, "{filter:?}");
}

#[tokio::test(start_paused = true)]
async fn the_filter_is_rebuilt_on_schedule_and_shows_its_progress() {
    let table = Table::with_rows(0..2500);
    let cache = ready(builder(&table).filter(trusted().rebuild_every(60 * SECOND))).await;
    pause(59_000).await;
    assert_eq!((table.scans(), cache.stats().filter.scanned), (1, None));
    let mut scan = table.hold_scan();
    scan.reached().await;
    let filter = cache.stats().filter;
    assert_eq!((filter.scanned, filter.rejecting, filter.keys), (Some(0), true, 2500));
}

#[tokio::test(start_paused = true)]
async fn a_rate_that_drifts_brings_a_rebuild() {
    let (table, keys) = (Table::with_rows(0..1000), Vec::from_iter(0..1000));
    let cache = ready(builder(&table).filter(trusted().verify_rate(0.0)).local_memory(0)).await;
    for key in &keys {
        cache.delete(key).await.unwrap();
    }
    cache.get_many(&keys[..500]).await.unwrap();
    pause(5000).await;
    assert_eq!((table.scans(), cache.stats().filter.observed_fp_rate), (1, Some(1.0)));
    cache.get_many(&keys[500..]).await.unwrap();
    pause(5000).await;
    assert_eq!((table.scans(), cache.stats().filter.keys), (2, 0));
}

/// The server's `benches/filter.rs` does this with 100,000 rows on Redis.
#[tokio::test(start_paused = true)]
async fn a_counting_filter_forgets_rows_with_no_rebuild() {
    let (table, keys) = (Table::with_rows(0..1000), Vec::from_iter(0..4000));
    let counting = trusted().kind(FilterKind::Counting).capacity(1000);
    let cache = ready(builder(&table).filter(counting)).await;
    for key in keys[1000..].iter().chain(&keys[1000..]) {
        cache.put(key, "v".into()).await.unwrap();
    }
    for key in &keys[1000..] {
        cache.delete(key).await.unwrap();
    }
    let passed = cache.may_exist(&keys).await.unwrap();
    assert!(passed[..1000].iter().all(|passed| *passed));
    assert!(passed[1000..].iter().filter(|passed| **passed).count() <= 30);
    assert_eq!((table.scans(), cache.stats().filter.sub_filters), (1, 3));
}

#[tokio::test(start_paused = true)]
async fn a_followed_origin_cannot_have_a_counting_filter() {
    let counting = builder(&Table::default()).filter(trusted().kind(FilterKind::Counting));
    let refusal = counting.follower(&seawall::Follower::alone()).build().await.err().unwrap();
    assert!(refusal.kind() == ErrorKind::Config && refusal.to_string().contains("kind"));
}

#[tokio::test(start_paused = true)]
async fn a_lone_node_rejects_without_waiting_and_counts_each_key_once() {
    use futures_util::FutureExt;

    let table = Table::with_rows([1]);
    let filter = FilterOptions::default().trust(true).verify_rate(0.0);
    let cache = ready(builder(&table).filter(filter)).await;
    read(&cache, 1).await;
    let allocations = allocation_counter::measure(|| {
        for key in [2, 3, 4] {
            assert_eq!(
                cache.lookup(&key).now_or_never().unwrap().unwrap().source(),
                Source::Filter
            );
        }
    });
    // One for each key's spelling, and perhaps a thread's counters and the sketch of hot keys.
    assert!(allocations.count_total < 12, "{allocations:?}");
    let batch = cache.get_many(&[1, 5, 6]).now_or_never().unwrap().unwrap();
    assert_eq!(batch.iter().map(Option::is_some).collect::<Vec<_>>(), [true, false, false]);
    assert_eq!(cache.with_local(&1, |row| row.cloned()), Some(Some("v1".into())));
    assert_eq!(cache.with_local(&2, |row| row.cloned()), None);
    let stats = cache.stats();
    assert_eq!((stats.reads, stats.rejected, stats.local_hits, table.queries()), (8, 5, 2, 1));
}
