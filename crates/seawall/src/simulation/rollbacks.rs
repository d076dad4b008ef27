//! The rules of a repair that seeds seldom reach, each staged by hand with the rule and without.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;

use super::client::Client;
use super::link::Link;
use super::row;
use super::scenario::{Scenario, Topology, pause};
use super::store::{FEED_SHARD, OldPrimary};
use super::world::World;
use super::{calm_world, on_paused_time};
use crate::feed::FeedPosition;
use crate::key::Name;
use crate::losses::Losses;
use crate::repair::store::{ShardState, ShardStore, ShardVisit};
use crate::repair::{Repair, RepairOptions};
use crate::safeguard::Safeguard;
use crate::store::StoreKey;
use crate::{Consistency, Error};

/// Longer than a handover and a roll call that fails.
const SETTLED: u64 = 2000;

/// The key that is changed, which in a Cluster is not on the feed's shard.
const KEY: u64 = 1;
const ITS_SHARD: usize = 1;

/// With no local tier, each read shows what the store has.
fn world(topology: Topology, tune: fn(&mut Scenario)) -> Arc<World> {
    let world = calm_world(|it| {
        (it.topology, it.local_memory, it.max_lag, it.store_timeout) = (topology, 0, 80, 150);
        tune(it);
    });
    world.commit(KEY, Some(1), None);
    world
}

async fn warm(world: &Arc<World>) -> Client {
    let client = Client::start(world).await;
    assert!(is_right(&client).await);
    client
}

async fn change(client: Client) {
    client.node.world.commit(KEY, Some(2), None);
    client.cache.invalidate(&KEY).await.unwrap();
}

async fn is_right(client: &Client) -> bool {
    client.cache.get(&KEY).await.unwrap().as_deref().copied() == client.node.world.row(KEY)
}

/// Restarts the feed's server, with no help from what only the simulation knows.
async fn roll_back(world: &World) {
    world.servers.lock().forget_admissions();
    world.restart(FEED_SHARD, 0);
    pause(SETTLED).await;
}

fn is_needed<F: Future<Output = bool>>(safeguard: Safeguard, case: impl Fn() -> F) {
    assert!(on_paused_time(case()));
    assert!(!safeguard.removed(|| on_paused_time(case())));
}

/// A node joins, writes and dies, and Redis rolls back past all of it.
async fn lose_a_visitor(is_witness_cut_off: bool) -> bool {
    let world = world(Topology::Single, |it| (it.feed_rings, it.max_lag) = (false, 400));
    let witness = warm(&world).await;
    world.servers.lock().fall_behind(FEED_SHARD);
    if is_witness_cut_off {
        witness.node.cut_off(SETTLED);
    }
    let visitor = Client::start(&world).await;
    change(visitor.clone()).await;
    visitor.node.crash();
    witness.node.cut_off(0);
    roll_back(&world).await;
    is_right(&witness).await
}

#[test]
fn a_new_node_changes_nothing_until_another_knows_of_it() {
    is_needed(Safeguard::NewMemberIsIntroduced, || lose_a_visitor(false));
}

#[test]
fn a_roll_call_waits_for_a_node_whose_joining_was_lost() {
    is_needed(Safeguard::CallAwaitsKnownMembers, || lose_a_visitor(false));
}

#[test]
fn a_clear_that_only_a_newcomer_knows_of_is_made_again() {
    is_needed(Safeguard::LaterEpochClears, async || {
        let world = world(Topology::Single, |_| ());
        let witness = warm(&world).await;
        world.servers.lock().fall_behind(FEED_SHARD);
        witness.node.cut_off(SETTLED);
        let newcomer = Client::start(&world).await;
        world.commit(KEY, Some(2), None);
        newcomer.cache.clear().await.unwrap();
        witness.node.cut_off(0);
        roll_back(&world).await;
        is_right(&witness).await
    });
}

/// This is where the promises end.
#[test]
fn a_visitor_that_no_node_could_hear_is_not_missed() {
    assert!(!on_paused_time(lose_a_visitor(true)));
}

#[test]
fn a_roll_with_nobody_on_it_proves_nothing() {
    is_needed(Safeguard::EmptyRollClears, async || {
        let world = world(Topology::Single, |_| ());
        warm(&world).await.cache.shutdown().await;
        world.servers.lock().fall_behind(FEED_SHARD);
        let writer = Client::start(&world).await;
        change(writer.clone()).await;
        writer.cache.shutdown().await;
        let later = Client::start(&world).await;
        roll_back(&world).await;
        is_right(&later).await
    });
}

/// It is of a tag, since a key would be invalidated again after the shard's fence.
#[test]
fn an_append_in_flight_is_part_of_the_answer() {
    is_needed(Safeguard::AnswerAwaitsAppends, async || {
        let world = world(Topology::Single, |it| it.tags = true);
        let client = warm(&world).await;
        world.servers.lock().fall_behind(FEED_SHARD);
        *client.node.held.lock() = Some(("append", 140));
        world.commit(KEY, Some(2), None);
        let (cache, tag) = (client.cache.clone(), row::tag(1).to_string());
        let changing = tokio::spawn(async move { cache.invalidate_tags(&[tag]).await.unwrap() });
        pause(15).await;
        roll_back(&world).await;
        changing.await.unwrap();
        is_right(&Client::start(&world).await).await
    });
}

/// The reader has heard the writer join, and the lost change would take that event's number.
#[test]
fn a_number_that_a_node_has_read_is_not_used_again() {
    is_needed(Safeguard::FeedIsPadded, async || {
        let world = world(Topology::Single, |it| it.local_memory = 1 << 16);
        let reader = warm(&world).await;
        world.servers.lock().fall_behind(FEED_SHARD);
        let writer = Client::start(&world).await;
        pause(100).await;
        reader.node.cut_off(SETTLED);
        pause(30).await;
        change(writer.clone()).await;
        world.restart(FEED_SHARD, 0);
        reader.node.cut_off(0);
        pause(SETTLED).await;
        is_right(&reader).await
    });
}

/// A read that set out before the rollback still asks in the epoch that has ended since.
#[test]
fn a_new_epoch_does_not_bring_the_old_ones_entries_back() {
    is_needed(Safeguard::EarlierMarkDropsShard, async || {
        let world = world(Topology::Single, |it| it.consistency = Consistency::Strict);
        let client = warm(&world).await;
        let straggler = Link::backend(&world.add_node());
        let epoch = straggler.feed.join().await.unwrap().position.epoch;
        world.servers.lock().fall_behind(FEED_SHARD);
        change(client.clone()).await;
        roll_back(&world).await;
        let key = StoreKey { name: KEY.to_string().into(), epoch };
        straggler.keys.peek(&key).await.unwrap().record.is_none()
    });
}

/// The old primary acknowledges the key's step, and the event follows the repair.
#[test]
fn a_step_that_a_repair_has_overtaken_is_made_again() {
    is_needed(Safeguard::FencedStepIsRepeated, async || {
        let world = world(Topology::Cluster { shards: 2 }, |_| ());
        let client = warm(&world).await;
        world.servers.lock().fall_behind(ITS_SHARD);
        *client.node.held.lock() = Some(("end", 140));
        let changing = tokio::spawn(change(client.clone()));
        pause(10).await;
        world.restart(ITS_SHARD, 0);
        is_right(&client).await;
        changing.await.unwrap();
        pause(SETTLED).await;
        is_right(&client).await
    });
}

/// One of two nodes hears of no failover, and goes on using the deposed primary during `meanwhile`.
/// Gives whether both have the row once it has heard.
async fn hear_late(tune: fn(&mut Scenario), meanwhile: impl AsyncFnOnce(&Client, &Client)) -> bool {
    let world = world(Topology::Cluster { shards: 2 }, tune);
    let (isolated, other) = (warm(&world).await, warm(&world).await);
    isolated.node.isolated.store(true, SeqCst);
    world.fail_over(ITS_SHARD, OldPrimary::Acknowledges, 10 * SETTLED);
    pause(SETTLED).await;
    meanwhile(&isolated, &other).await;
    isolated.node.isolated.store(false, SeqCst);
    pause(SETTLED).await;
    is_right(&other).await && is_right(&isolated).await
}

#[test]
fn a_node_that_hears_of_a_shards_failover_late_makes_its_changes_again() {
    for is_cleared_first in [false, true] {
        let write = async move |isolated: &Client, other: &Client| {
            if is_cleared_first {
                other.cache.clear().await.unwrap();
                assert!(is_right(other).await);
            }
            change(isolated.clone()).await;
        };
        is_needed(Safeguard::LateKeysAreRepeated, || hear_late(|_| (), write));
    }
}

#[test]
fn a_node_that_hears_of_a_shards_failover_late_drops_what_it_read_meanwhile() {
    let read = async |isolated: &Client, other: &Client| {
        change(other.clone()).await;
        pause(SETTLED).await;
        assert!(!is_right(isolated).await, "this is where the promises end");
    };
    is_needed(Safeguard::LateReaderStartsAfresh, || {
        hear_late(|it| it.local_memory = 1 << 16, read)
    });
}

/// Two shards that have kept nothing. Each visit leaves the second with the next of these primaries.
struct ShiftingMap(Mutex<Vec<&'static str>>);

#[async_trait]
impl ShardStore for ShiftingMap {
    fn primaries(&self) -> Vec<String> {
        vec!["other".into(), self.0.lock()[0].into()]
    }

    fn primary_of(&self, _: &str) -> Option<String> {
        None
    }

    async fn visit(&self, primary: &str, _: &ShardVisit) -> Result<(Arc<str>, ShardState), Error> {
        self.0.lock().remove(0);
        let (generation, fence) = (primary.into(), FeedPosition::default());
        Ok((primary.into(), ShardState::Sound { generation, fence, kept: false }))
    }

    async fn invalidate(&self, _: &[Name]) -> Result<(), Error> {
        Ok(())
    }
}

#[test]
fn a_shards_loss_is_noticed_though_the_slot_map_goes_back_during_the_first_visit() {
    is_needed(Safeguard::SuccessorIsOnTheMap, async || {
        let client = warm(&world(Topology::Cluster { shards: 2 }, |_| ())).await;
        let (map, losses) = (vec!["old", "old", "old", "new"], Arc::<Losses>::default());
        let options = RepairOptions {
            cache: "rows".into(),
            max_lag: Duration::from_secs(1),
            discovery: Duration::from_secs(1),
            restores_feed: true,
            repairs_shards: true,
        };
        let (roll, map) = (Arc::new(Link::new(&client.node)), Arc::new(ShiftingMap(map.into())));
        let repair = Repair::new(roll, map, options, losses.clone());
        for primary in ["old", "new", "new"] {
            repair.shards.check(primary).await;
            pause(SETTLED).await;
        }
        losses.counts()["shard"] == 1
    });
}
