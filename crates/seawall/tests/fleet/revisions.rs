//! Caches of one name whose queries or TTLs differ.

use super::*;

fn of(identity: &'static str) -> impl Fn(Builder) -> Builder {
    move |node| trusting(node).lineage("shop").identity(identity)
}

#[tokio::test]
async fn two_queries_keep_to_their_own_values_and_hear_each_others_writes() {
    let (redis, old_rows, new_rows) =
        (Redis::start().await, Table::with_rows([1]), Table::with_rows([2]));
    new_rows.set(1, "new shape");
    let [old] = fleet(&redis.url(), &old_rows, of("old")).await;
    let [new, also_new] = fleet(&redis.url(), &new_rows, of("new")).await;
    for round in 0..2 {
        assert_eq!([read(&old, 1).await, read(&old, 2).await], [Some("v1".into()), None]);
        assert_eq!(read(&new, 1).await.unwrap(), "new shape");
        assert_eq!(
            read(&new, 2).await.unwrap(),
            "v1",
            "by neither the other's absence nor its filter"
        );
        assert_eq!(also_new.lookup(&1).await.unwrap().source(), Source::Store, "{round}");
        new.clear().await.unwrap();
        for node in [&old, &also_new] {
            node.sync(PATIENT).await.unwrap();
        }
    }
    read(&old, 1).await;
    old_rows.set(1, "v2");
    new.put(&1, "newer".into()).await.unwrap();
    shows(&old, 1, "v2").await;
    new_rows.set(1, "newest");
    old.put(&1, "v3".into()).await.unwrap();
    shows(&new, 1, "newest").await;

    let stranger = async || node(&redis.url(), &old_rows).await.lineage("blog").identity("posts");
    for refusal in [stranger().await.build().await, stranger().await.dry_run().await] {
        assert!(refusal.unwrap_err().to_string().contains("another identity"));
    }
}

#[tokio::test]
async fn one_querys_failure_is_not_the_others() {
    let (redis, broken, mended) =
        (Redis::start().await, Table::with_rows([1]), Table::with_rows([1]));
    let [old] = fleet(&redis.url(), &broken, of("old")).await;
    let [new] = fleet(&redis.url(), &mended, of("new")).await;
    broken.set_failing(true);
    old.get(&1).await.unwrap_err();
    assert_eq!(read(&new, 1).await.unwrap(), "v1");
}

#[tokio::test]
async fn a_shorter_ttl_holds_for_stored_values() {
    let (redis, table) = (Redis::start().await, Table::with_rows([1]));
    let [long] = fleet(&redis.url(), &table, |node| node.ttl(180 * PATIENT)).await;
    read(&long, 1).await;
    table.set(1, "v2");
    let [short] = fleet(&redis.url(), &table, |node| node.ttl(Duration::from_millis(50))).await;
    shows(&short, 1, "v2").await;
}
