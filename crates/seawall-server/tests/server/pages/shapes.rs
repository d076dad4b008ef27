//! `columns`, `where`, `many` and a query with no parameter, for a role with grants on columns.

use super::*;

const CACHES: &str = r#"
    [caches.products]
    table = "products"
    columns = ["id", "slug", "v", "gone"]
    where = "products.gone IS NULL -- not deleted"
    writable = true
    [caches.by_slug]
    table = "products"
    key = "slug"
    columns = ["v"]
    where = "gone IS NULL"
    filter = { trust = true, verify_rate = 0 }
    [caches.reviews_of]
    table = "reviews"
    key = "product_id"
    many = true
    order_by = "stars DESC"
    max_rows = 3
    [caches.worst_first]
    load = "SELECT id FROM reviews WHERE product_id = $1 ORDER BY stars"
    tables = ["reviews(product_id)"]
    many = true
    max_rows = 3
    [caches.paged]
    load = "SELECT id FROM reviews WHERE product_id = $1 ORDER BY id LIMIT 1 OFFSET $2"
    depends = [{ table = "reviews", column = "product_id", field = "$1" }]
    many = true
    [caches.flags]
    load = "SELECT name, v FROM flags"
    many = true
    order_by = "name DESC"
    [lists.top]
    cache = "products"
    score = "v"
"#;

/// `url` is that of a user who may not see every column of `products`.
pub(super) async fn suite(db: &impl Database, url: &str) {
    let config = |follow| {
        format!("origins.db = {{ url = {url:?}, follow = {follow} }}\n{}", patient(CACHES))
    };
    let checked = check(&config(true)).await;
    assert!(checked.ok, "{}", checked.err);
    let node = Server::with_config(&config(false)).await;
    reads(&node).await;
    writes(&node).await;
    drop(node);
    let node = Server::with_config(&config(true)).await;
    current(&node).await;
    followed(db, &node, url.contains("://")).await;
}

async fn ranked(node: &Server) -> Value {
    let page = send(node.request(Method::GET, "/v1/lists/top")).await.json();
    page["items"].as_array().unwrap().iter().map(|item| item["key"].clone()).collect()
}

async fn reads(node: &Server) {
    assert_eq!(each(node, "paged/1,1", "id").await, json!([2]));
    assert_eq!(node.get("products/1").await.text, r#"{"id":1,"slug":"a","v":10,"gone":null}"#);
    assert_eq!(node.get("by_slug/b").await.text, r#"{"v":20}"#);
    let batch = node.post("products/get", json!({"keys": [2, 4]})).await.json()["results"].take();
    assert_eq!(json!([batch[0]["value"]["v"], batch[1]["status"]]), json!([20, 404]));
    assert_eq!(ranked(node).await, json!(["3", "2", "1"]));

    let batch =
        node.post("reviews_of/get", json!({"keys": [1, 2, 3]})).await.json()["results"].take();
    let ids = |at: usize| {
        Value::from_iter(batch[at]["value"].as_array().unwrap().iter().map(|it| it["id"].clone()))
    };
    assert_eq!([0, 1, 2].map(ids), [json!([2, 1]), json!([3]), json!([])]);
    assert_eq!(node.status().await["caches"]["reviews_of"]["queries"], 1);
    assert_eq!(node.get("worst_first/1").await.text, r#"[{"id":1},{"id":2}]"#);
    assert_eq!(node.get("worst_first/99999999999").await.text, "[]");
    assert_eq!(node.get("flags/all").await.text, r#"[{"name":"sale","v":1}]"#);
    assert_eq!(node.get("flags/sale").await.problem(), "400 bad_key");
}

/// Nothing is followed, so the cache by slug hears only from its neighbour.
async fn writes(node: &Server) {
    node.filter("by_slug").await;
    let by_slug = async |slug: &str| node.get(&format!("by_slug/{slug}")).await.json()["v"].take();
    assert_eq!((by_slug("a").await, by_slug("e").await), (json!(10), Value::Null));
    assert_eq!(node.put("products/1", r#"{"slug": "e", "v": 11}"#).await.status, 200);
    assert_eq!((by_slug("a").await, by_slug("e").await), (Value::Null, json!(11)));
    assert_eq!(node.get("by_slug/b").await.source(), "local");
    assert_eq!(node.put("products/1", r#"{"cost": 1}"#).await.problem(), "400 bad_value");

    assert_eq!(node.put("products/5", r#"{"slug": "f", "v": 50}"#).await.json()["v"], 50);
    assert_eq!(by_slug("f").await, 50);
    assert_eq!(node.put("products/5", r#"{"gone": 1}"#).await.status, 204);
    assert_eq!((node.get("products/5").await.status, by_slug("f").await), (404, Value::Null));
    assert_eq!(ranked(node).await, json!(["3", "2", "1"]));
    assert_eq!(node.put("products/5", r#"{"v": 51}"#).await.problem(), "409 conflict");
    assert_eq!(node.delete("products/5").await.status, 204);
    assert_eq!(node.put("products/5", r#"{"gone": null}"#).await.json()["v"], 50);
    assert_eq!(by_slug("f").await, 50);
    assert_eq!(node.delete("products/5").await.status, 204);
    assert_eq!(by_slug("f").await, Value::Null);
}

async fn followed(db: &impl Database, node: &Server, has_log: bool) {
    sync(node).await;
    for place in
        ["products/2", "products/3", "products/4", "by_slug/b", "reviews_of/1", "flags/all"]
    {
        node.get(place).await;
    }
    db.run(
        "UPDATE products SET gone = 1 WHERE id = 2; UPDATE products SET gone = NULL WHERE id = 4;
         UPDATE reviews SET product_id = 3 WHERE id = 1; INSERT INTO flags VALUES (2, 'tax', 2)",
    )
    .await;
    sync(node).await;
    assert_eq!(node.get("products/3").await.source(), if has_log { "local" } else { "origin" });
    assert_eq!([node.get("products/2").await.status, node.get("by_slug/b").await.status], [404; 2]);
    assert_eq!(node.get("products/4").await.json()["v"], 40);
    assert_eq!(ranked(node).await, json!(["4", "3", "1"]));
    assert_eq!(each(node, "reviews_of/1", "id").await, json!([2]));
    assert_eq!(each(node, "flags/all", "name").await, json!(["tax", "sale"]));

    db.run("INSERT INTO reviews VALUES (4, 1, 1, 1), (5, 1, 1, 1), (6, 1, 1, 1)").await;
    sync(node).await;
    let batch = node.post("reviews_of/get", json!({"keys": [1, 3]})).await.json()["results"].take();
    assert_eq!(json!([batch[0]["code"], batch[1]["value"][0]["id"]]), json!(["too_large", 1]));
    assert!(node.get("worst_first/1").await.text.contains("max_rows"));
}
