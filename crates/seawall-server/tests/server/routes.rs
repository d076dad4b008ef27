//! The routes, on the demo's shop.

use super::*;

#[tokio::test]
async fn a_read_says_where_it_came_from() {
    let mut server = demo().await;
    let filter = server.filter("products").await;
    assert!(filter["rejecting"] == true && filter["keys"].as_u64().unwrap().abs_diff(10_000) < 10);
    let first = server.get("products/42").await;
    assert!(first.header("cache-status").starts_with("seawall; fwd=miss; ttl="));
    assert_eq!(first.json()["id"], 42);
    for spelling in ["42", "042", "+42", "%2B42"] {
        let hit = server.get(&format!("products/{spelling}")).await;
        assert_eq!((hit.source(), &hit.text), ("local", &first.text));
    }
    let mut rejected = 0;
    for key in 20_000..20_100 {
        let reply = server.get(&format!("products/{key}")).await;
        assert_eq!(reply.problem(), "404 absent");
        rejected += u32::from(reply.source() == "filter");
    }
    assert!(rejected > 50, "{rejected}");
    assert_eq!(server.post("products/filter/rebuild", json!({})).await.status, 202);
    for probe in ["/healthz", "/readyz"] {
        assert_eq!(send(server.request(Method::GET, probe)).await.status, 200);
    }
    assert!(server.process.terminate().success());
}

#[tokio::test]
async fn only_an_absence_is_404() {
    let server = demo().await;
    for key in ["abc", "7.0", "", "1/2", "%FF", "%00", "99999999999999999999", &"1".repeat(2000)] {
        assert_eq!(server.get(&format!("products/{key}")).await.problem(), "400 bad_key", "{key}");
    }
    let unknown = server.get("product/1").await;
    assert_eq!(unknown.problem(), "400 unknown_cache");
    assert!(unknown.text.contains("products"));
    assert_eq!(server.get("/1").await.status, 400);
    assert_eq!(send(server.key(Method::POST, "products/1")).await.problem(), "405 no_method");
}

#[tokio::test]
async fn a_batch_answers_each_key_in_order() {
    let server = demo().await;
    let reply =
        server.post("products/get", json!({"keys": [2, "01", 99_999, "x", 2]})).await.json();
    let results = reply["results"].as_array().unwrap();
    let brief: Vec<_> =
        results.iter().map(|r| json!([r["key"], r["status"], r["value"]["id"]])).collect();
    let wanted = json!([
        ["2", 200, 2],
        ["01", 200, 1],
        ["99999", 404, null],
        ["x", 400, null],
        ["2", 200, 2]
    ]);
    assert_eq!(json!(brief), wanted);
    for wrong in
        [json!([1]), json!({"key": [1]}), json!({"keys": [null]}), json!({}), json!({"all": true})]
    {
        assert_eq!(server.post("products/get", wrong).await.problem(), "400 bad_request");
    }
    let too_many = json!({"keys": vec![1; 10_001]});
    assert_eq!(server.post("products/get", too_many).await.problem(), "413 too_large");
}

#[tokio::test]
async fn an_invalidation_shows_a_direct_write_and_announces_a_new_row() {
    let db = Scratch::sqlite(
        "CREATE TABLE t (id INTEGER PRIMARY KEY, v); INSERT INTO t VALUES (1, 'a')",
    );
    let config = format!("origins.db.url = {:?}\n[caches.t]\ntable = 't'\n", db.path());
    let server =
        Server::with_config(&(config + "filter = { trust = true, verify_rate = 0 }")).await;
    server.filter("t").await;
    server.get("t/1").await;
    db.connect()
        .execute_batch("UPDATE t SET v = 'b'; INSERT INTO t VALUES (2, 'b'), (3, 'b')")
        .unwrap();
    assert_eq!(
        server.post("t/invalidate", json!({"keys": [1, "x"]})).await.problem(),
        "400 bad_key"
    );
    assert_eq!(server.post("t/invalidate", json!({"keys": ["01", 2]})).await.status, 204);
    for key in ["t/1", "t/2"] {
        assert_eq!(server.get(key).await.json()["v"], "b");
    }
    assert_eq!(server.get("t/3").await.source(), "filter");
    assert_eq!(server.post("t/invalidate", json!({"all": true})).await.status, 204);
    assert_eq!(server.get("t/3").await.status, 200);
    assert_eq!(server.put("t/1", "{}").await.problem(), "405 read_only");
    assert_eq!(server.delete("t/1").await.problem(), "405 read_only");
}
