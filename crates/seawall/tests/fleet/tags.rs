//! Invalidation by tag, across nodes.

use super::*;

fn tagged(node: Builder) -> Builder {
    node.tags_with(|_, value| vec![value.clone()])
}

#[tokio::test]
async fn a_tag_voids_the_stores_value_for_every_node_and_for_later_ones() {
    let (redis, table) = (Redis::start().await, Table::with_rows([1, 2]));
    table.set(3, "other");
    let [a, b] = fleet(&redis.url(), &table, tagged).await;
    b.get_many(&[1, 2, 3]).await.unwrap();
    table.set(1, "v2");
    table.set(2, "v2");
    a.invalidate_tags(&["v1"]).await.unwrap();
    assert_eq!(read(&a, 1).await.unwrap(), "v2");
    shows(&b, 1, "v2").await;

    a.invalidate_many(&Vec::from_iter(1000..3500)).await.unwrap();
    let [later] = fleet(&redis.url(), &table, tagged).await;
    assert_eq!(read(&later, 2).await.unwrap(), "v2");
    assert_eq!(later.lookup(&3).await.unwrap().source(), Source::Store);
    assert_eq!(table.batches(), [3, 1, 1]);
}

#[tokio::test]
async fn another_nodes_held_load_does_not_outlive_its_tag() {
    let (redis, table) = (Redis::start().await, Table::with_rows([1]));
    let [a, b] = fleet(&redis.url(), &table, tagged).await;
    let mut hold = table.hold_next();
    let slow = spawn_read(&b, 1);
    hold.reached().await;
    table.set(1, "v2");
    a.invalidate_tags(&["v1"]).await.unwrap();
    drop(hold);
    slow.await.unwrap().unwrap();
    assert_eq!(read(&a, 1).await.unwrap(), "v2");
    shows(&b, 1, "v2").await;
}

#[tokio::test]
async fn a_tag_that_could_not_be_shared_holds_here_and_is_replayed() {
    let (redis, table) = (Redis::start().await, Table::with_rows([1]));
    let relay = Relay::start(redis.port).await;
    let ([a], [b]) =
        (fleet(&relay.url(), &table, tagged).await, fleet(&redis.url(), &table, tagged).await);
    assert_eq!(read(&a, 1).await, read(&b, 1).await);
    relay.cut();
    table.set(1, "v2");
    assert_eq!(a.invalidate_tags(&["v1"]).await.unwrap_err().kind(), ErrorKind::Store);
    assert_eq!(read(&a, 1).await.unwrap(), "v2");
    relay.heal();
    shows(&b, 1, "v2").await;
    settled(&a).await;
}

/// More tags than the feed holds, so a node that joins needs the stored segments.
#[tokio::test]
async fn a_flood_of_other_tags_costs_no_value_here_or_on_a_later_node() {
    let (redis, table) = (Redis::start().await, Table::with_rows([1]));
    table.set(2, "early");
    let [a] = fleet(&redis.url(), &table, tagged).await;
    a.get_many(&[1, 2]).await.unwrap();
    a.invalidate_tags(&["early"]).await.unwrap();
    for page in 0..14 {
        let others = Vec::from_iter((0..10_000).map(|n| format!("{page}-{n}")));
        a.invalidate_tags(&others).await.unwrap();
    }
    assert_eq!(a.lookup(&1).await.unwrap().source(), Source::Local);
    let [later] = fleet(&redis.url(), &table, tagged).await;
    assert_eq!(later.lookup(&1).await.unwrap().source(), Source::Store);
    assert_eq!(later.lookup(&2).await.unwrap().source(), Source::Origin);
}
