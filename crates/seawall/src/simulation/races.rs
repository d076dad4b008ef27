//! Races so narrow that a thousand seeds would seldom meet them, staged by hand.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use super::client::Client;
use super::link::Part;
use super::scenario::{KEYS, Scenario, pause};
use super::world::{Node, World};
use crate::safeguard::Safeguard;
use crate::{Cache, Consistency, Written};

const KEY: u64 = 0;
const HOUR: u64 = 3_600_000;

async fn two_nodes(tune: impl FnOnce(&mut Scenario)) -> [(Arc<Node>, Cache<u64, u64>); 2] {
    let world = super::calm_world(tune);
    world.commit(KEY, Some(1), None);
    let fleet = [Client::start(&world).await, Client::start(&world).await];
    fleet.map(|client| (client.node, client.cache))
}

fn cut(node: &Node, parts: &'static [Part], millis: u64) {
    *node.partition.lock() = Some((parts, node.world.now().plus(millis)));
}

async fn read(cache: &Cache<u64, u64>) -> (u64, bool) {
    let found = cache.lookup(&KEY).await.unwrap();
    (**found.value().unwrap(), found.is_stale())
}

#[tokio::test(start_paused = true)]
async fn a_write_does_not_keep_its_value_past_an_invalidation_that_is_not_yet_shared() {
    let [(node, cache), _] = two_nodes(|scenario| scenario.store_timeout = 2).await;
    let write = cache.write_with(&KEY, async {
        node.world.commit(KEY, Some(2), None);
        node.world.commit(KEY, Some(3), None);
        cut(&node, &[Part::Keys], HOUR);
        cache.invalidate(&KEY).await.unwrap_err();
        // The first replay fails too, and the write ends before the second.
        pause(8).await;
        cut(&node, &[], 0);
        Ok(Written::Value(2))
    });
    write.await.unwrap();
    assert_eq!(read(&cache).await, (3, false));
    pause(1000).await;
    assert_eq!(read(&cache).await.0, 3);
}

#[tokio::test(start_paused = true)]
async fn hearing_the_feed_again_does_not_vouch_for_a_flight_that_was_joined_in_silence() {
    let [(_, a), (node, b)] = two_nodes(|scenario| scenario.store_timeout = 2).await;
    read(&a).await;
    node.stall.store(600, SeqCst);
    cut(&node, &[Part::Feed], 400);
    let late = async {
        pause(20).await;
        node.world.commit(KEY, Some(2), None);
        a.invalidate(&KEY).await.unwrap();
        pause(300).await;
        read(&b).await
    };
    let (_, late) = tokio::join!(biased; read(&b), late);
    assert_ne!(late, (1, false));
}

/// Whether a reader who joins a list's flight in silence gets a fresh page without the row that came meanwhile.
async fn misses_a_new_row(silence: u64, stale_while_revalidate: u64) -> bool {
    const BEST_OF_GROUP_0: u64 = 14;
    let world = super::calm_world(|it| {
        (it.lists, it.store_timeout, it.wait) = (true, 2, 500);
        it.stale_while_revalidate = stale_while_revalidate;
    });
    world.commit(KEY, None, None);
    world.commit(KEY + 1, Some(1), None);
    let (a, b) = (Client::start(&world).await, Client::start(&world).await);
    a.page(0, 0, None, 2).await;
    *b.node.held.lock() = Some(("list look", 600));
    let late = async {
        pause(20).await;
        cut(&b.node, &[Part::Feed], silence);
        world.commit(KEY, Some(BEST_OF_GROUP_0), None);
        a.cache.invalidate(&KEY).await.unwrap();
        pause(300).await;
        b.page(0, 0, None, 2).await;
    };
    tokio::join!(biased; b.page(0, 0, None, 2), late);
    let history = world.history.lock();
    assert_eq!(history.pages.len(), 3);
    let late = history.pages.iter().max_by_key(|page| page.span.start).unwrap();
    !late.stale && late.items[0].1 != BEST_OF_GROUP_0
}

#[test]
fn a_page_from_a_flight_that_began_long_before_its_reader_is_not_fresh() {
    let run = || super::on_paused_time(misses_a_new_row(HOUR, 0));
    assert!(!run());
    assert!(Safeguard::OldWindowIsPassedOver.removed(run));
}

#[test]
fn hearing_the_feed_again_does_not_vouch_for_a_lists_flight_either() {
    for stale_while_revalidate in [0, HOUR] {
        let run = || super::on_paused_time(misses_a_new_row(400, stale_while_revalidate));
        assert!(!run());
        assert!(Safeguard::ListReaderKeepsItsTrust.removed(run));
    }
}

/// Reads a new row whose invalidation has just been replayed, by a node that got its filter meanwhile.
async fn read_after_replay() -> Option<Arc<u64>> {
    let world = super::calm_world(|it| {
        (it.filter, it.trust, it.verify_rate) = (true, true, 0.0);
        (it.consistency, it.feed_rings, it.max_lag) = (Consistency::Local, false, 4000);
    });
    world.commit(KEY, None, None);
    let _keeper = Client::start(&world).await;
    pause(5000).await;
    let Client { node, cache, .. } = Client::start(&world).await;
    cut(&node, &[Part::Feed], HOUR);
    world.commit(KEY, Some(1), None);
    cache.invalidate(&KEY).await.unwrap_err();
    // The node takes the stored filter again, while its replay is held up.
    node.fall_behind();
    *node.held.lock() = Some(("end", 10_300));
    pause(400).await;
    cut(&node, &[], 0);
    while cache.stats().contact.unshared_keys > 0 {
        pause(1).await;
    }
    assert!(cache.stats().filter.rejecting);
    cache.get(&KEY).await.unwrap()
}

#[test]
fn a_filter_that_was_loaded_while_a_key_was_unshared_does_not_reject_it() {
    let run = || super::on_paused_time(read_after_replay());
    assert_eq!(run(), Some(Arc::new(1)));
    assert_eq!(Safeguard::ReplayTellsGate.removed(run), None);
}

#[tokio::test(start_paused = true)]
async fn a_node_does_not_read_a_copy_after_its_own_write_before_it_has_heard_of_it() {
    let [(node, cache), _] = two_nodes(|scenario| {
        (scenario.local_memory, scenario.feed_rings, scenario.max_lag) = (0, false, 10_000);
    })
    .await;
    cache.declare_hot(&[KEY]).unwrap();
    for value in 1..10 {
        for _ in 0..5 {
            assert_eq!(read(&cache).await, (value, false));
        }
        // By now the feed has been read, so copies are made and used again.
        pause(2600).await;
        for _ in 0..5 {
            read(&cache).await;
        }
        assert_eq!(cache.stats().hot_keys[0].copies, 2);
        node.world.commit(KEY, Some(value + 1), None);
        match value % 2 {
            0 => cache.invalidate(&KEY).await.unwrap(),
            _ => {
                drop(cache.write_with(&KEY, async { Ok(Written::Value(value + 1)) }).await.unwrap())
            }
        }
    }
}

/// `KEY` is hot on the first node, whose reads of copies take up to 300 ms to fail.
async fn with_hung_copies() -> (Arc<World>, [Cache<u64, u64>; 2]) {
    let [(node, a), (_, b)] = two_nodes(|it| {
        (it.local_memory, it.max_batch) = (0, 4);
        (it.store_timeout, it.lease, it.wait) = (300, 45, 500);
    })
    .await;
    a.declare_hot(&[KEY]).unwrap();
    cut(&node, &[Part::Copies], HOUR);
    (node.world.clone(), [a, b])
}

fn loads(world: &World, key: u64) -> usize {
    world.history.lock().calls.iter().filter(|call| call.loads.contains(&key)).count()
}

#[tokio::test(start_paused = true)]
async fn a_batch_keeps_its_leases_while_another_key_waits_for_a_copy() {
    let (world, [a, b]) = with_hung_copies().await;
    pause(500).await;
    read(&a).await;
    for key in 1..KEYS {
        let other = async {
            pause(20).await;
            b.get(&key).await
        };
        let batch = [KEY, key];
        tokio::try_join!(biased; a.get_many(&batch), other).unwrap();
        assert_eq!(loads(&world, key), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_read_that_waits_for_a_copy_through_a_clear_goes_on_in_the_new_epoch() {
    let (world, [a, b]) = with_hung_copies().await;
    for clears in 1..10 {
        pause(500).await;
        read(&a).await;
        let other = async {
            b.clear().await.unwrap();
            pause(20).await;
            read(&b).await
        };
        tokio::join!(biased; read(&a), other);
        assert_eq!(loads(&world, KEY), 1 + clears);
    }
}
