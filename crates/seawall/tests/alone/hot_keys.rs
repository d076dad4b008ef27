//! Finding hot keys, and keeping them.

use futures_util::FutureExt;
use seawall::{
    Cache, CacheBuilder, ErrorKind, HotKeyOptions, MAX_DECLARED_KEYS, OriginError, Source,
};
use seawall_testkit::pause;

type Echo = Cache<u64, String>;

fn echo() -> CacheBuilder<u64, String> {
    Cache::builder("echo", async |key: u64| Ok::<_, OriginError>(Some(format!("{key:0200}"))))
}

fn listed(cache: &Echo) -> Vec<u64> {
    cache.stats().hot_keys.iter().map(|hot| hot.key.parse().unwrap()).collect()
}

/// Reads each key at its rate a second, in steps of 10 ms.
async fn read_at(cache: &Echo, rates: &[(u64, u64)], millis: u64) {
    for _ in 0..millis / 10 {
        for (key, rate) in rates {
            for _ in 0..rate / 100 {
                cache.get(key).await.unwrap();
            }
        }
        pause(10).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_key_at_the_threshold_is_listed_within_a_second_whenever_it_starts() {
    for (start, local_memory) in
        [(1, 1 << 20), (15, 1 << 20), (195, 1 << 20), (190, 0), (3_600_075, 1 << 20)]
    {
        let cache = echo().local_memory(local_memory).build().await.unwrap();
        pause(start).await;
        read_at(&cache, &[(1, 500), (2, 400), (3, 2000)], 900).await;
        let hot = cache.stats().hot_keys;
        let seen: Vec<_> =
            hot.iter().map(|it| (&*it.key, it.rate, it.copies, it.declared)).collect();
        assert_eq!(seen, [("3", 2000, 0, false), ("1", 500, 0, false)]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_key_is_found_in_a_thinned_sample_of_a_flood() {
    fastrand::seed(1);
    let cache = echo().build().await.unwrap();
    for step in 0..140 {
        // 200,000 reads a second over 5,000 keys, and later 1,000 of one more.
        for turn in 0..2000 {
            let key = if step >= 60 && turn % 200 == 0 { 9999 } else { fastrand::u64(..5000) };
            cache.get(&key).await.unwrap();
        }
        pause(10).await;
    }
    assert_eq!(listed(&cache), [9999]);
    assert!((800..1200).contains(&cache.stats().hot_keys[0].rate));
}

#[tokio::test(start_paused = true)]
async fn a_key_cools_without_flapping_and_heats_again() {
    let cache = echo().build().await.unwrap();
    read_at(&cache, &[(1, 600)], 1000).await;
    for rate in [300, 0, 0, 600, 300, 300, 300, 300, 300, 300, 300, 100, 100, 100] {
        read_at(&cache, &[(1, rate)], 1000).await;
        assert_eq!(listed(&cache), [1]);
    }
    read_at(&cache, &[(1, 100)], 3000).await;
    assert_eq!(listed(&cache), [0; 0]);
    read_at(&cache, &[(1, 300)], 2000).await;
    assert_eq!(listed(&cache), [0; 0], "half the threshold keeps a key hot, and makes none so");
    read_at(&cache, &[(1, 600)], 1000).await;
    assert_eq!(listed(&cache), [1]);
    pause(6000).await;
    assert_eq!(listed(&cache), [0; 0]);
}

#[tokio::test(start_paused = true)]
async fn of_too_many_hot_keys_the_busiest_are_listed() {
    fastrand::seed(1);
    let cache = echo().hot_keys(HotKeyOptions::default().threshold(50)).build().await.unwrap();
    let rates: Vec<_> = (0..100).map(|key| (key, if key < 90 { 100 } else { 400 })).collect();
    read_at(&cache, &rates, 1000).await;
    let hot = listed(&cache);
    assert_eq!(hot.len(), 64);
    assert!(hot[..10].iter().all(|key| *key >= 90), "{hot:?}");
}

/// A scan that reads each key twice is the kind that the local tier's own policy lets in.
async fn survivors_of_a_scan(cache: &Echo, keys: [u64; 3]) -> [bool; 3] {
    for key in 100..3000 {
        for _ in 0..2 {
            cache.get(&key).await.unwrap();
        }
    }
    assert!(cache.stats().local_bytes <= 100_000);
    keys.map(|key| cache.lookup_local(&key).is_some())
}

#[tokio::test(start_paused = true)]
async fn hot_keys_outlast_a_scan() {
    let cache = echo().local_memory(100_000).build().await.unwrap();
    cache.declare_hot(&[2]).unwrap();
    read_at(&cache, &[(1, 1000), (2, 100), (3, 400)], 1000).await;
    assert_eq!(survivors_of_a_scan(&cache, [1, 2, 3]).await, [true, true, false]);
    cache.declare_hot(&[]).unwrap();
    assert_eq!(survivors_of_a_scan(&cache, [1, 2, 3]).await, [true, false, false]);
}

#[tokio::test(start_paused = true)]
async fn hot_keys_do_not_break_the_memory_limit() {
    let keys: Vec<u64> = (0..1000).collect();
    for memory in [0, 20_000] {
        let cache = echo().local_memory(memory).build().await.unwrap();
        cache.declare_hot(&keys).unwrap();
        cache.get_many(&keys).await.unwrap();
        assert!(cache.stats().local_bytes <= memory);
    }
}

#[tokio::test(start_paused = true)]
async fn a_declared_key_is_hot_unread_and_is_still_invalidated() {
    let cache = echo().hot_keys(HotKeyOptions::default().detect(false)).build().await.unwrap();
    cache.declare_hot(&[7]).unwrap();
    read_at(&cache, &[(1, 1000)], 1000).await;
    assert_eq!(listed(&cache), [7]);
    assert!(cache.stats().hot_keys[0].declared);
    cache.get(&7).await.unwrap();
    cache.invalidate(&7).await.unwrap();
    assert_eq!(cache.lookup(&7).await.unwrap().source(), Source::Origin);

    let too_many: Vec<u64> = (0..=MAX_DECLARED_KEYS as u64).collect();
    assert_eq!(cache.declare_hot(&too_many).unwrap_err().kind(), ErrorKind::TooLarge);
    assert_eq!(listed(&cache), [7]);
    let refused = echo().hot_keys(HotKeyOptions::default().threshold(0)).build().await;
    assert!(refused.unwrap_err().to_string().starts_with("threshold must be between 1"));
}

#[tokio::test(start_paused = true)]
async fn hits_allocate_nothing_at_any_rate() {
    let echo = async |key: String| Ok::<_, OriginError>(Some(key));
    let cache = Cache::builder("text", echo).build().await.unwrap();
    let keys = Vec::from_iter((0..300).map(|key| key.to_string()));
    cache.get_many(&keys).await.unwrap();
    let hit = |turn: usize| assert!(cache.get(&*keys[turn % 300]).now_or_never().is_some());
    hit(0);
    for hits_in_a_slot in [1, 100, 5000, 40_000, 10, 0, 300] {
        let allocations = allocation_counter::measure(|| (0..hits_in_a_slot).for_each(hit));
        assert_eq!(allocations.count_total, 0, "at {hits_in_a_slot}");
        pause(200).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_key_that_is_only_hit_is_pinned_with_nobody_asking() {
    let cache = echo().local_memory(100_000).build().await.unwrap();
    read_at(&cache, &[(1, 1000)], 1000).await;
    pause(2000).await;
    assert_eq!(survivors_of_a_scan(&cache, [1, 2, 3]).await, [true, false, false]);
}
