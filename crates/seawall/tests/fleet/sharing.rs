//! The promises across nodes, while the store is healthy.

use seawall::{Consistency, Source};

use super::*;

#[tokio::test]
async fn readers_on_three_nodes_share_one_query() {
    let (redis, table) = (Redis::start().await, Table::with_rows([1]));
    let nodes: [_; 3] = fleet(&redis.url(), &table, |node| node).await;
    table.set_delay(20);
    for reader in join_all((0..200).map(|i| spawn_read(&nodes[i % 3], 1))).await {
        assert_eq!(reader.unwrap().unwrap().unwrap(), "v1");
    }
    assert_eq!(table.queries(), 1);
}

#[tokio::test]
async fn a_write_on_one_node_is_read_from_the_store_on_another() {
    let (redis, table) = (Redis::start().await, Table::with_rows([1]));
    let [a, b] = fleet(&redis.url(), &table, |node| node).await;
    assert_eq!(read(&a, 1).await.unwrap(), "v1");
    assert_eq!(b.lookup(&1).await.unwrap().source(), Source::Store);
    a.put(&1, "v2".into()).await.unwrap();
    shows(&b, 1, "v2").await;
}

#[tokio::test]
async fn under_strict_every_write_shows_at_once() {
    let (redis, table) = (Redis::start().await, Table::with_rows([1]));
    let [a, b] = fleet(&redis.url(), &table, |node| node.consistency(Consistency::Strict)).await;
    for round in 0..100 {
        a.put(&1, round.to_string()).await.unwrap();
        assert_eq!(read(&b, 1).await, Some(round.to_string()));
    }
}

#[tokio::test]
async fn a_new_row_is_never_absent_on_another_node() {
    let (redis, table) = (Redis::start().await, Table::default());
    let [a, b] = fleet(&redis.url(), &table, trusting).await;
    for key in 0..200 {
        assert_eq!(read(&b, key).await, None);
        a.put(&key, "new".into()).await.unwrap();
        assert_eq!(read(&b, key).await.unwrap(), "new");
    }
}
