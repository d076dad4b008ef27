//! The layers in front of the origin's budget: client, node and cache.

use futures_util::future::join_all;
use seawall::{Budget, ErrorKind, Limits, LimitsBuilder, Source};
use seawall_testkit::pause;

use super::*;

async fn limited(table: &Table, limits: LimitsBuilder) -> (Rows, Limits) {
    let limits = limits.build().unwrap();
    (unfiltered(table).limits(limits.clone()).build().await.unwrap(), limits)
}

/// Reads `key(turn)` as `client` every `every` milliseconds. Gives the reads that were answered.
async fn paced(cache: &Rows, client: &str, reads: u64, every: u64, key: fn(u64) -> u64) -> usize {
    let read = |turn| {
        let (cache, client) = (cache.clone(), client.to_owned());
        tokio::spawn(async move {
            pause(turn * every).await;
            cache.client(client).get(&key(turn)).await.is_ok()
        })
    };
    join_all((0..reads).map(read)).await.into_iter().filter(|ok| *ok.as_ref().unwrap()).count()
}

/// How many reads of a warm key `client` can make at once.
async fn left_for(cache: &Rows, client: &str) -> usize {
    let mut reads = 0;
    while cache.client(client).get(&1).await.is_ok() {
        reads += 1;
    }
    reads
}

#[tokio::test(start_paused = true)]
async fn a_loud_client_spends_none_of_what_a_quiet_one_needs() {
    let table = Table::with_rows([1]);
    let (cache, limits) = limited(&table, Limits::builder().client(10).node(100)).await;
    let loud = paced(&cache, "loud", 5000, 1, |_| 1);
    assert_eq!(tokio::join!(loud, paced(&cache, "quiet", 25, 200, |_| 1)), (10 + 49, 25));
    let stats = limits.stats();
    assert_eq!((stats.refused_by_client, stats.refused_by_node), (5000 - 59, 0));
    assert_eq!((cache.stats().refused, cache.stats().reads), (5000 - 59, 5025));
}

#[tokio::test(start_paused = true)]
async fn a_refusal_says_exactly_when_to_retry() {
    let table = Table::with_rows(1..=3);
    for (limits, rate, kind) in [
        (Limits::builder().client(10), 1000, ErrorKind::Throttled),
        (Limits::builder().node(10), 1000, ErrorKind::Overloaded),
        (Limits::builder(), 10, ErrorKind::Overloaded),
    ] {
        let cache = unfiltered(&table).limits(limits.build().unwrap()).rate(rate);
        let cache = cache.build().await.unwrap();
        assert_eq!(left_for(&cache, "a").await, 10);
        let batch = async || cache.client("a").get_many(&[1, 2, 3]).await;
        let error = batch().await.unwrap_err();
        assert_eq!((error.kind(), error.retry_after()), (kind, Some(3 * SECOND / 10)));
        pause(299).await;
        assert!(batch().await.is_err());
        pause(1).await;
        assert!(batch().await.is_ok());
        let never = cache.client("a").get_many(&[1; 11]).await.unwrap_err();
        assert_eq!((never.kind(), never.retry_after()), (ErrorKind::TooLarge, None));
    }
}

#[tokio::test(start_paused = true)]
async fn caches_share_the_nodes_tokens_and_a_refused_read_spends_none() {
    let table = Table::with_rows(0..100);
    let (other, limits) = limited(&table, Limits::builder().client(20).node(30)).await;
    let narrow = unfiltered(&table).limits(limits).rate(5).build().await.unwrap();
    assert_eq!(paced(&narrow, "a", 100, 0, |_| 1).await, 5);
    assert_eq!(left_for(&other, "a").await, 15);
    assert_eq!(left_for(&other, "b").await, 10);
    assert!(other.get(&1).await.is_err() && other.lookup_local(&1).is_none());
}

#[tokio::test(start_paused = true)]
async fn a_read_that_the_origins_budget_refuses_spends_nothing_either() {
    let table = Table::with_rows(0..100);
    let limits = Limits::builder().client(20).client_misses(3).node(20).build().unwrap();
    let budget = Budget::builder("db").rate(1).wait(Duration::ZERO).build().unwrap();
    let cache = unfiltered(&table).limits(limits).rate(20).budget(budget).build().await.unwrap();
    cache.client("a").get(&1).await.unwrap();
    for key in 2..100 {
        assert_eq!(cache.client("a").get(&key).await.unwrap_err().kind(), ErrorKind::Overloaded);
    }
    assert_eq!(left_for(&cache, "a").await, 19);
}

#[tokio::test(start_paused = true)]
async fn a_client_that_guesses_keys_takes_only_its_own_misses_from_the_budget() {
    let mut served = Vec::new();
    for (guesses, misses) in [(0, 60), (10_000, 60), (10_000, 1_000_000)] {
        let table = Table::with_rows(0..1000);
        let limits = Limits::builder().client_misses(misses).build().unwrap();
        let budget = Budget::builder("db").rate(120).build().unwrap();
        let cache = unfiltered(&table).limits(limits).budget(budget).build().await.unwrap();
        let flood = paced(&cache, "guesser", guesses, 1, |turn| 1000 + turn);
        let (_, normal) = tokio::join!(flood, paced(&cache, "normal", 500, 20, |turn| turn));
        served.push((normal, table.queries() - normal));
    }
    assert_eq!(served[..2], [(500, 0), (500, 60 + 599)]);
    assert!(served[2].0 < 250, "without the limit, the flood does harm: {served:?}");
}

#[tokio::test(start_paused = true)]
async fn every_absence_is_a_miss_and_no_hit_is() {
    let table = Table::with_rows([1]);
    let limits = Limits::builder().client_misses(4).build().unwrap();
    let filter = FilterOptions::default().trust(true).verify_rate(0.0);
    let gated = ready(builder(&table).filter(filter).limits(limits.clone())).await;
    let plain = unfiltered(&table).limits(limits).build().await.unwrap();
    let mut sources = Vec::new();
    for (cache, key) in [(&plain, 1), (&plain, 9), (&plain, 9), (&gated, 9)] {
        sources.push(cache.client("a").lookup(&key).await.unwrap().source());
    }
    assert_eq!(sources, [Source::Origin, Source::Origin, Source::Local, Source::Filter]);
    for (cache, key) in [(&plain, 8), (&plain, 9), (&gated, 9)] {
        assert_eq!(cache.client("a").get(&key).await.unwrap_err().kind(), ErrorKind::Throttled);
    }
    assert_eq!(paced(&plain, "a", 100, 0, |_| 1).await, 100);
}

#[tokio::test(start_paused = true)]
async fn a_batch_loads_the_misses_that_its_client_can_pay_for() {
    let table = Table::with_rows(0..10);
    let (cache, _) = limited(&table, Limits::builder().client_misses(4)).await;
    let answers = cache.client("a").lookup_many(&[0, 1, 2, 3, 4, 5]).await.unwrap();
    assert_eq!(answers.iter().filter(|answer| answer.is_ok()).count(), 4);
    assert_eq!(table.batches(), [4]);
}

#[tokio::test(start_paused = true)]
async fn readers_of_one_load_pay_one_miss_and_never_share_anothers_refusal() {
    let table = Table::with_rows(0..10);
    let (cache, _) = limited(&table, Limits::builder().client_misses(1)).await;
    table.set_delay(10);
    assert_eq!(paced(&cache, "a", 100, 0, |_| 1).await, 100);
    let (spent, innocent) =
        tokio::join!(biased; cache.client("a").get(&2), cache.client("b").get(&2));
    assert_eq!(spent.unwrap_err().kind(), ErrorKind::Throttled);
    assert!(innocent.unwrap().is_some());
}

#[tokio::test(start_paused = true)]
async fn a_client_with_no_misses_left_gets_a_stale_value() {
    let table = Table::with_rows([1]);
    let limits = Limits::builder().client_misses(1).build().unwrap();
    let cache = unfiltered(&table).ttl(SECOND).limits(limits).build().await.unwrap();
    read(&cache, 1).await;
    pause(60_000).await;
    cache.client("a").get(&9).await.unwrap();
    assert!(cache.client("a").lookup(&1).await.unwrap().is_stale());
    assert_eq!(table.queries(), 2);
}

#[tokio::test(start_paused = true)]
async fn one_time_clients_are_all_served_and_forgotten_and_wash_out_nobodys_debt() {
    let table = Table::with_rows([1]);
    let (cache, limits) = limited(&table, Limits::builder().client(10)).await;
    assert_eq!(left_for(&cache, "heavy").await, 10);
    for client in 0..100_000 {
        cache.client(client).get(&1).await.unwrap();
    }
    assert!((50_000..=65_536).contains(&limits.stats().clients));
    assert_eq!(left_for(&cache, "heavy").await, 0);
    pause(1000).await;
    assert_eq!(limits.stats().clients, 0);
}

#[tokio::test]
async fn a_limit_that_admits_nothing_is_refused_by_name() {
    let (table, budget) = (Table::default(), Budget::builder("db").rate(5).build().unwrap());
    for (field, error) in [
        ("client_misses", Limits::builder().client_misses(0).build().unwrap_err()),
        ("node", Limits::builder().node(u32::MAX).build().unwrap_err()),
        ("rate", Budget::builder("db").rate(0).build().unwrap_err()),
        ("rate", builder(&table).rate(0).build().await.unwrap_err()),
        ("cost", builder(&table).cost(0).build().await.unwrap_err()),
        ("cost", builder(&table).cost(6).budget(budget).build().await.unwrap_err()),
    ] {
        assert!(error.kind() == ErrorKind::Config && error.to_string().starts_with(field));
    }
}
