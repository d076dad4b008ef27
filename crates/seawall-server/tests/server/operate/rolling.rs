//! Nodes whose configs differ, as during a rolling change.

use super::*;

#[tokio::test]
async fn a_column_is_renamed_and_its_query_corrected_under_one_name() {
    let (db, redis) = (postgres().await, Redis::start().await);
    let config = |column: &str| {
        let load = format!("load = 'SELECT v, {column} FROM t WHERE id = $1', tables = ['t(id)']");
        store(&redis.url()) + &origin(&db.url(), ", follow = true") + &cache("q", &load)
    };
    let [a, b] = [Site::start(&config("name")).await, Site::start(&config("name")).await];
    warm(&a, "q/1").await;

    // One space makes another query, which serves beside the first.
    b.reload(&config(" name")).await;
    assert_eq!(b.get("q/1").await.source(), "origin");
    db.run("UPDATE t SET v = 11 WHERE id = 1").await;
    tokio::join!(shows(&a, "q/1", Some(11)), shows(&b, "q/1", Some(11)));

    db.run("ALTER TABLE t RENAME name TO title").await;
    sync(&a).await;
    assert_eq!(a.get("q/2").await.problem(), "502 origin_error");
    b.reload(&config("title")).await;
    assert_eq!(b.get("q/2").await.text, r#"{"v":20,"title":"two"}"#);
    assert_ne!(a.get("q/2").await.status, 200, "it was given the other query's value");
    a.reload(&config("title")).await;
    assert_eq!(a.get("q/2").await.text, r#"{"v":20,"title":"two"}"#);
    for site in [&a, &b] {
        eventually("it is healthy", async || {
            site.get("q/3").await.status == 200 && is_healthy(site).await
        })
        .await;
    }
}

#[tokio::test]
async fn two_shapes_hear_each_others_writes_and_an_unrelated_cache_is_refused() {
    let (db, other, redis) =
        (Scratch::sqlite(SCHEMA), Scratch::sqlite(SCHEMA), Redis::start().await);
    let config = |db: &Scratch, columns| {
        let fields =
            format!("table = 't', columns = {columns}, writable = true, consistency = 'strict'");
        store(&redis.url()) + &origin(&db.path(), "") + &cache("t", &fields)
    };
    let narrow = Server::with_config(&config(&db, "['v']")).await;
    let wide = Server::with_config(&config(&db, "['v', 'name']")).await;
    for (v, writer) in [&narrow, &wide, &narrow].into_iter().enumerate() {
        writer.put("t/1", &json!({"v": v}).to_string()).await;
        assert_eq!(narrow.get("t/1").await.json(), json!({"v": v}));
        assert_eq!(wide.get("t/1").await.json(), json!({"v": v, "name": "one"}));
    }
    let refused = check(&config(&other, "['v']")).await;
    assert!(!refused.ok && refused.err.contains("another identity"), "{}", refused.err);
}

/// Row 1 has a `v` of 10, and row 10 a `v` of 1.
#[tokio::test]
async fn a_write_reaches_a_query_with_another_key_and_takes_none_out_of_its_filter() {
    let (db, redis) = (Scratch::sqlite(SCHEMA), Redis::start().await);
    db.run("INSERT INTO t VALUES (10, 1, 'ten')").await;
    let config = |key: &str| {
        let filter = "filter = { trust = true, kind = 'counting', verify_rate = 0 }";
        let fields = format!("table = 't', key = '{key}', writable = true, {filter}");
        // A counting filter is not built until any write that may be open has timed out.
        store(&redis.url()) + &format!("origins.db.url = {:?}\n", db.path()) + &cache("t", &fields)
    };
    let by_id = Server::with_config(&config("id")).await;
    let by_v = Server::with_config(&config("v")).await;
    eventually("the gate rejects", async || by_v.filter("t").await["rejecting"] == true).await;
    warm(&by_v, "t/30").await;
    by_id.put("t/3", r#"{"v": 31}"#).await;
    by_id.delete("t/1").await;
    assert_eq!(by_v.get("t/31").await.json()["id"], 3);
    assert_eq!([by_v.get("t/30").await.status, by_v.get("t/1").await.status], [404, 200]);
}

#[tokio::test]
async fn a_cache_that_one_node_has_just_added_misses_no_write_and_pins_no_limit() {
    let (db, redis) = (Scratch::sqlite(SCHEMA), Redis::start().await);
    let config = |concurrency: u32| {
        store(&redis.url())
            + &origin(&db.path(), &format!(", concurrency = {concurrency}"))
            + &cache("t", "table = 't', writable = true")
    };
    let more = cache("named", "table = 't', key = 'name'");
    let (a, b) = (Site::start(&config(4)).await, Site::start(&config(4)).await);
    b.reload(&(config(4) + &more)).await;
    assert_eq!(b.get("named/one").await.json()["v"], 10);
    a.put("t/1", r#"{"v": 11}"#).await;
    shows(&b, "named/one", Some(11)).await;

    a.reload(&config(16)).await;
    b.reload(&(config(16) + &more)).await;
    eventually("the new limit holds", async || {
        let budget = a.status().await["origins"]["db"].take();
        budget["concurrency"] == 16 && budget["nodes"] == 2
    })
    .await;
}

/// Neither node has the other's cache, so whichever follows must follow for both.
async fn each_nodes_own_cache_is_followed(db: &impl Database) {
    let redis = Redis::start().await;
    let config = |table: &str| {
        store(&redis.url())
            + &origin(&db.url(), ", follow = true")
            + &cache(table, &format!("table = '{table}'"))
    };
    let a = Server::with_config(&config("t")).await;
    current(&a).await;
    warm(&a, "t/1").await;
    let b = Server::with_config(&config("u")).await;
    assert_eq!(b.get("u/1").await.json()["v"], 100);
    db.run("UPDATE u SET v = 101").await;
    shows(&b, "u/1", Some(101)).await;
    sync(&b).await;
    assert!(is_warm(&a, "t/1").await);
    assert!(a.status().await["caches"].get("u").is_none());
    for (node, place, table) in [(&b, "u/1", "u"), (&a, "t/1", "t")] {
        warm(node, place).await;
        db.run(&format!("UPDATE {table} SET v = 7")).await;
        sync(node).await;
        assert_eq!(node.get(place).await.json()["v"], 7);
    }
}

#[tokio::test]
async fn a_cache_that_only_one_node_has_is_followed_in_postgres() {
    each_nodes_own_cache_is_followed(&postgres().await).await;
}

#[tokio::test]
async fn a_cache_that_only_one_node_has_is_followed_in_mariadb() {
    each_nodes_own_cache_is_followed(&mariadb().await).await;
}

#[tokio::test]
async fn check_writes_nothing_anywhere() {
    let (db, redis) = (postgres().await, Redis::start().await);
    for load in ["SELECT v FROM t WHERE id = $1", "SELECT name FROM t WHERE name = $1"] {
        let caches = cache("q", &format!("load = '{load}'")) + &cache("t", "table = 't'");
        let rest = "lists.top = { cache = 't', score = 'v' }\ncaches.pages.computed = true";
        let checked =
            check(&(store(&redis.url()) + &origin(&db.url(), ", follow = true") + &caches + rest))
                .await;
        assert!(checked.ok, "{}", checked.err);
    }
    assert!(redis.says("INFO persistence", "rdb_changes_since_last_save:0\r").await);
    assert_eq!(redis.query::<u64>("DBSIZE").await, 0);
    let left = "SELECT (SELECT count(*) FROM pg_publication) + (SELECT count(*) FROM pg_replication_slots)";
    assert_eq!(db.number(left).await, 0);
}
