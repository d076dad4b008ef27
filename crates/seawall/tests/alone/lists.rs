//! Ranked lists. A row `a:5` is in group `a` with score 5.

use futures_util::future::join_all;
use seawall::{
    Budget, ErrorKind, Limits, List, ListOrigin, ListQuery, OriginError, Score, Source, Written,
};
use seawall_testkit::pause;

use super::*;

type Best = List<u64, String>;

/// Keys 1 to `rows`, in group `a`, each scoring ten times its key.
fn scored(rows: u64) -> Table {
    let table = Table::default();
    (1..=rows).for_each(|key| table.set(key, &format!("a:{}", key * 10)));
    table
}

async fn start(builder: CacheBuilder<u64, String>, table: &Table, keep: usize) -> (Rows, Best) {
    let cache = builder.build().await.unwrap();
    let list = cache.list("best", table.clone()).keep(keep).build().unwrap();
    (cache, list)
}

async fn keys(list: &Best, group: &str, offset: usize, limit: usize) -> Vec<u64> {
    let page = list.page(group, limit).offset(offset).await.unwrap();
    page.items.iter().map(|item| item.key).collect()
}

async fn put(cache: &Rows, key: u64, row: &str) {
    cache.put(&key, row.into()).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_page_is_one_list_query_and_one_batch_and_then_local() {
    let table = scored(100);
    table.set_delay(20);
    let (_, list) = start(unfiltered(&table), &table, 50).await;
    let pages = join_all((0..200).map(|_| list.page("a", 3).into_future())).await;
    let first = pages[0].as_ref().unwrap();
    let items: Vec<_> = first.items.iter().map(|it| (it.key, it.score.clone())).collect();
    assert_eq!(items, [(100, 1000.into()), (99, 990.into()), (98, 980.into())]);
    assert_eq!((first.items[0].value.as_str(), first.source), ("a:1000", Source::Origin));
    assert_eq!((table.list_queries(), table.batches()), (1, vec![3]));
    assert_eq!(list.page("a", 3).await.unwrap().source, Source::Local);
    assert_eq!(list.stats().local_hits, 1);
    assert_eq!(keys(&list, "a", 48, 2).await, [52, 51]);
    assert_eq!(table.list_queries(), 1);
}

#[tokio::test(start_paused = true)]
async fn random_writes_and_invalidations_leave_every_page_in_order() {
    for seed in 0..40 {
        let (table, mut random) = (Table::default(), fastrand::Rng::with_seed(seed));
        let cache = unfiltered(&table).build().await.unwrap();
        let list = cache.list("best", table.clone()).keep(5).max_rows(14).build().unwrap();
        for _ in 0..300 {
            let (key, group) = (random.u64(..40), ["a", "b", "c"][random.usize(..3)]);
            let score =
                if random.u8(..8) == 0 { String::new() } else { random.i8(-5..5).to_string() };
            match random.u8(..10) {
                0..3 => put(&cache, key, &format!("{group}:{score}")).await,
                3 => cache.delete(&key).await.unwrap(),
                4 => {
                    table.set(key, &format!("{group}:{score}"));
                    cache.invalidate(&key).await.unwrap();
                }
                5 => pause(random.u64(..100_000)).await,
                _ => {
                    let (offset, limit) = (random.usize(..8), random.usize(1..6));
                    let wanted = table.ranked(group).into_iter().skip(offset);
                    let page = list.page(group, limit).offset(offset).await.unwrap();
                    let mut found: Vec<_> = page.items.iter().map(|item| item.key).collect();
                    if let Some(next) = &page.next {
                        let page = list.page(group, 2).after(next).await.unwrap();
                        found.extend(page.items.iter().map(|item| item.key));
                    }
                    assert_eq!(found, wanted.take(limit + 2).collect::<Vec<_>>(), "seed {seed}");
                }
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn inserts_and_rising_scores_cost_no_query() {
    let table = scored(200);
    let (cache, list) = start(unfiltered(&table), &table, 40).await;
    keys(&list, "a", 0, 40).await;
    for step in 0..500 {
        put(&cache, step * 7 % 300 + 1, &format!("a:{}", 2000 + step * 3)).await;
        let offset = step as usize % 4 * 10;
        assert_eq!(keys(&list, "a", offset, 10).await, table.ranked("a")[offset..][..10]);
    }
    assert_eq!((table.list_queries(), table.queries()), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn a_row_being_written_costs_its_page_no_query() {
    let table = scored(5);
    let (cache, list) = start(unfiltered(&table), &table, 5).await;
    keys(&list, "a", 0, 5).await;
    let mut hold = table.hold_next();
    let (writer, list) = (cache.clone(), &list);
    let write = tokio::spawn(async move { put(&writer, 1, "a:99").await });
    hold.reached().await;
    assert_eq!(keys(list, "a", 0, 5).await, [5, 4, 3, 2, 1]);
    drop(hold);
    write.await.unwrap();
    assert_eq!(keys(list, "a", 0, 5).await, [1, 5, 4, 3, 2]);
    assert_eq!((table.list_queries(), table.queries()), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn a_row_that_falls_off_the_end_hides_no_better_one() {
    let table = scored(10);
    let (cache, list) = start(unfiltered(&table), &table, 3).await;
    assert_eq!(keys(&list, "a", 0, 3).await, [10, 9, 8]);
    put(&cache, 10, "a:1").await;
    assert_eq!((keys(&list, "a", 0, 2).await, table.list_queries()), (vec![9, 8], 1));
    assert_eq!((keys(&list, "a", 0, 3).await, table.list_queries()), (vec![9, 8, 7], 2));
}

#[tokio::test(start_paused = true)]
async fn writes_during_a_fill_are_neither_lost_nor_make_it_run_again() {
    let table = scored(10);
    let (cache, list) = start(unfiltered(&table), &table, 8).await;
    let mut hold = table.hold_next();
    let reader = list.clone();
    let early = tokio::spawn(async move { keys(&reader, "a", 0, 1).await });
    hold.reached().await;
    put(&cache, 1, "a:500").await;
    put(&cache, 8, "b:1").await;
    // By now the list has placed both rows, in groups that it does not hold yet.
    pause(100).await;
    drop(hold);
    early.await.unwrap();
    assert_eq!(keys(&list, "a", 3, 2).await, [7, 6]);
    assert_eq!(keys(&list, "a", 0, 3).await, [1, 10, 9]);
    assert_eq!(table.list_queries(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_reader_after_a_write_does_not_take_an_earlier_fill_as_it_is() {
    let table = scored(10);
    let (cache, list) = start(unfiltered(&table), &table, 8).await;
    let mut hold = table.hold_next();
    let (first, second) = (list.clone(), list.clone());
    tokio::spawn(async move { keys(&first, "a", 0, 1).await });
    hold.reached().await;
    put(&cache, 1, "a:500").await;
    let late = tokio::spawn(async move { keys(&second, "a", 0, 1).await });
    pause(100).await;
    drop(hold);
    assert_eq!(late.await.unwrap(), [1]);
}

#[tokio::test(start_paused = true)]
async fn writes_whose_replies_cross_or_are_lost_leave_the_origins_order() {
    let table = scored(3);
    let (cache, list) = start(unfiltered(&table), &table, 8).await;
    keys(&list, "a", 0, 3).await;
    let (mut hold, writer) = (table.hold_next(), cache.clone());
    let slow = tokio::spawn(async move { put(&writer, 1, "b:0").await });
    hold.reached().await;
    put(&cache, 1, "a:99").await;
    drop(hold);
    slow.await.unwrap();
    assert_eq!(keys(&list, "a", 0, 1).await, [1]);

    let unknown = async {
        table.set(2, "a:100");
        Err::<Written<String>, _>("the connection broke".into())
    };
    cache.write_with(&2, unknown).await.unwrap_err();
    pause(12_000).await;
    assert_eq!(keys(&list, "a", 0, 1).await, [2]);
}

#[tokio::test(start_paused = true)]
async fn an_empty_group_is_one_query_until_it_gains_a_row() {
    let table = scored(3);
    let (cache, list) = start(unfiltered(&table), &table, 8).await;
    for limit in 1..=100 {
        assert!(keys(&list, "none", 0, limit).await.is_empty());
    }
    put(&cache, 9, "none:1").await;
    assert_eq!((keys(&list, "none", 0, 5).await, table.list_queries()), (vec![9], 1));
}

#[tokio::test(start_paused = true)]
async fn a_flood_of_groups_takes_a_quarter_of_the_permits_and_pushes_out_no_real_one() {
    let table = scored(3);
    let budget = Budget::builder("db").concurrency(16).wait(60 * SECOND).build().unwrap();
    let (_, list) = start(unfiltered(&table).budget(budget).jitter(0.0), &table, 8).await;
    keys(&list, "a", 0, 1).await;
    keys(&list, "first", 0, 1).await;
    table.set_delay(1);
    join_all((0..2500).map(async |group| keys(&list, &group.to_string(), 0, 1).await)).await;
    // One of those four is kept for the cache's own doubted keys.
    assert_eq!((table.peak(), table.list_queries()), (3, 2502));
    assert_eq!((keys(&list, "a", 1, 1).await, table.list_queries()), (vec![2], 2502));
    assert_eq!((keys(&list, "first", 0, 2).await, table.list_queries()), (vec![], 2503));
}

#[tokio::test(start_paused = true)]
async fn invalidations_cost_nothing_until_a_read_and_then_little() {
    let table = scored(20_000);
    let (cache, list) = start(unfiltered(&table), &table, 8).await;
    keys(&list, "a", 0, 1).await;
    table.set(5, "a:999999");
    cache.invalidate_many(&[4, 5, 6]).await.unwrap();
    pause(1000).await;
    assert_eq!(table.batches(), [1]);
    assert_eq!(keys(&list, "a", 0, 1).await, [5]);
    assert_eq!((table.list_queries(), table.batches()), (1, vec![1, 3]));

    table.unset(5);
    cache.invalidate_many(&(1..=10_000).collect::<Vec<_>>()).await.unwrap();
    assert_eq!(keys(&list, "a", 0, 1).await, [20_000]);
    assert_eq!((table.list_queries(), table.batches()), (2, vec![1, 3]));

    table.set(6, "a:999999");
    cache.clear().await.unwrap();
    assert_eq!(keys(&list, "a", 0, 1).await, [6]);
}

#[tokio::test(start_paused = true)]
async fn a_tag_moves_rows_that_the_cache_never_held() {
    let table = scored(10);
    let tagged = unfiltered(&table).tags_with(|key, _| vec![format!("odd={}", key % 2)]);
    let (cache, list) = start(tagged, &table, 4).await;
    assert_eq!(keys(&list, "a", 0, 2).await, [10, 9]);
    table.set(1, "a:500");
    cache.invalidate_tags(&["odd=1"]).await.unwrap();
    assert_eq!((keys(&list, "a", 0, 2).await, table.list_queries()), (vec![1, 10], 2));
}

#[tokio::test(start_paused = true)]
async fn an_announced_row_is_listed_behind_a_trusted_filter() {
    let table = scored(3);
    let filter = FilterOptions::default().trust(true).verify_rate(0.0);
    let cache = ready(builder(&table).filter(filter)).await;
    let list = cache.list("best", table.clone()).build().unwrap();
    keys(&list, "a", 0, 5).await;
    table.set(4, "a:25");
    cache.invalidate(&4).await.unwrap();
    cache.delete(&1).await.unwrap();
    assert_eq!((keys(&list, "a", 0, 5).await, table.list_queries()), (vec![3, 4, 2], 1));
}

#[tokio::test(start_paused = true)]
async fn an_origin_without_batches_is_not_asked_for_every_invalidated_row() {
    let table = scored(1000);
    let rows = table.clone();
    let one_by_one = move |key: u64| {
        let rows = rows.clone();
        async move { seawall::Origin::load(&rows, &key).await }
    };
    let (cache, list) = start(Cache::builder("rows", one_by_one), &table, 8).await;
    keys(&list, "a", 0, 1).await;
    table.set(900, "a:999999");
    cache.invalidate_many(&(1..=900).collect::<Vec<_>>()).await.unwrap();
    assert_eq!(keys(&list, "a", 0, 1).await, [900]);
    assert_eq!((table.list_queries(), table.queries()), (2, 34));
}

#[tokio::test(start_paused = true)]
async fn an_old_list_is_served_stale_but_never_after_a_change() {
    let table = scored(5);
    let (cache, list) = start(unfiltered(&table).ttl(10 * SECOND).jitter(0.0), &table, 8).await;
    keys(&list, "a", 0, 2).await;
    table.set(6, "a:99");
    table.set_delay(50);
    pause(11_000).await;
    let page = list.page("a", 2).await.unwrap();
    assert_eq!((page.items[0].key, page.stale_for), (5, Some(SECOND)));
    pause(100).await;
    assert_eq!((keys(&list, "a", 0, 2).await, table.list_queries()), (vec![6, 5], 2));

    table.set_failing(true);
    pause(100_000).await;
    assert!(list.page("a", 2).await.unwrap().stale_for.is_some());
    cache.invalidate(&1).await.unwrap();
    assert_eq!(list.page("a", 2).await.unwrap_err().kind(), ErrorKind::Origin);
}

#[tokio::test(start_paused = true)]
async fn a_busy_list_is_refreshed_early_and_groups_expire_apart() {
    let table = scored(5);
    table.set_delay(200);
    let (_, list) = start(unfiltered(&table).ttl(10 * SECOND), &table, 8).await;
    for _ in 0..5000 {
        assert_eq!(list.page("a", 2).await.unwrap().stale_for, None);
        pause(10).await;
    }
    assert!((5..=8).contains(&table.list_queries()), "{}", table.list_queries());

    let page = async |group: u8| list.page(&group.to_string(), 1).await.unwrap().fresh_for;
    let lives = join_all((0..20).map(page)).await;
    assert!(*lives.iter().max().unwrap() - *lives.iter().min().unwrap() > 3 * SECOND);
}

#[tokio::test(start_paused = true)]
async fn a_row_that_changed_unannounced_is_placed_anew_when_it_is_seen() {
    let table = scored(10);
    let (_, list) = start(unfiltered(&table), &table, 8).await;
    keys(&list, "a", 0, 1).await;
    table.set(8, "a:500");
    table.unset(7);
    assert_eq!(keys(&list, "a", 2, 2).await, [9, 6]);
    assert_eq!(keys(&list, "a", 0, 1).await, [8]);
}

#[tokio::test(start_paused = true)]
async fn pages_count_against_their_client() {
    let table = scored(10);
    let limits = Limits::builder().client(10).client_misses(8).build().unwrap();
    let (_, list) = start(unfiltered(&table).limits(limits), &table, 8).await;
    list.page("a", 6).client("alice").await.unwrap();
    let refusal = list.page("a", 6).client("alice").await.unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::Throttled);
    for group in 0..10 {
        let page = list.page(&group.to_string(), 1).client("bob").await;
        assert_eq!(page.is_ok(), group < 8);
    }
    assert_eq!(table.list_queries(), 9);
}

#[tokio::test(start_paused = true)]
async fn bad_settings_requests_and_origins_are_refused_by_name() {
    struct Backwards;

    impl ListOrigin<u64, String> for Backwards {
        fn place(&self, _: &String) -> Result<Option<(String, Score)>, OriginError> {
            Ok(Some((String::new(), 1.into())))
        }

        async fn load(&self, _: &ListQuery<u64>) -> Result<Vec<(u64, Score)>, OriginError> {
            Ok(vec![(10, 1.into()), (9, 1.into())])
        }
    }

    let table = scored(10);
    let (cache, list) = start(unfiltered(&table), &table, 8).await;
    let build = |name| cache.list(name, table.clone());
    for (builder, field) in [
        (build("a/b"), "cannot name a list"),
        (build("a").keep(0), "keep"),
        (build("a").keep(10_001), "keep"),
        (build("a").max_rows(999), "max_rows"),
    ] {
        assert!(builder.build().unwrap_err().to_string().contains(field), "{field}");
    }
    for (request, field) in [
        (list.page("a", 0), "limit"),
        (list.page("a", 10_001), "limit"),
        (list.page("a", 1).offset(usize::MAX), "offset"),
        (list.page("a\0", 1), "group"),
        (list.page("a", 1).after("1zz"), "cursor"),
    ] {
        assert!(request.await.unwrap_err().to_string().contains(field), "{field}");
    }
    let backwards = cache.list("backwards", Backwards).build().unwrap();
    assert!(backwards.page("", 5).await.unwrap_err().to_string().contains("out of order"));
    cache.shutdown().await;
    assert_eq!(list.page("a", 1).await.unwrap_err().kind(), ErrorKind::Closed);
}

#[tokio::test(start_paused = true)]
async fn a_list_that_fails_is_backed_off_and_named_and_its_cache_is_not() {
    let table = scored(3);
    let (cache, list) = start(unfiltered(&table), &table, 8).await;
    table.set_failing(true);
    for _ in 0..1400 {
        assert!(list.page("a", 1).await.is_err());
        tokio::time::sleep(SECOND / 200).await;
    }
    assert_eq!((table.list_queries(), cache.stats().failing), (7, None));
    assert_eq!(list.stats().failing.as_deref(), Some("the table is down"));
    table.set_failing(false);
    tokio::time::sleep(5 * SECOND).await;
    assert_eq!((keys(&list, "a", 0, 1).await.len(), list.stats().failing), (1, None));
}

#[tokio::test(start_paused = true)]
async fn a_page_names_the_row_that_fails_it() {
    let table = scored(3);
    let (_, list) = start(unfiltered(&table).max_value(1), &table, 8).await;
    let error = list.page("a", 1).await.unwrap_err().to_string();
    assert!(error.starts_with("row \"") && error.contains("max_value"), "{error}");
}
