//! A changed row drops the values that were made from it, and no others.

use super::*;
use crate::service::Service;

const CACHES: &str = r#"
    [caches.page]
    origin = "db"
    load = "SELECT p.v, p.category_id, c.name FROM products p JOIN categories c ON c.id = p.category_id WHERE p.id = $1 AND c.open = 1"
    keys = "SELECT id FROM products"
    tables = ["products(id)"]
    depends = [{ table = "categories", column = "id", field = "category_id", columns = ["name", "open"] }]
    [caches.reviews_of]
    origin = "db"
    load = "SELECT r.user_id, u.name FROM reviews r JOIN users u ON u.id = r.user_id WHERE r.product_id = $1 ORDER BY r.id"
    many = true
    tables = ["reviews(product_id)"]
    depends = [{ table = "users", column = "id", field = "user_id" }]
    [caches.shelf]
    origin = "db"
    load = "SELECT v FROM products WHERE category_id = $1 AND v >= $2 ORDER BY v"
    many = true
    key_type = ["int", "int"]
    depends = [{ table = "products", column = "category_id", field = "$1" }]
    [caches.badge]
    origin = "api"
    path = "/items/{key}"
    depends = [{ origin = "db", table = "users", column = "id", field = "$1" }]
    [caches.html]
    origin = "db"
    computed = true
"#;

const PLACES: [&str; 11] = [
    "page/1",
    "page/2",
    "reviews_of/1",
    "reviews_of/2",
    "reviews_of/3",
    "shelf/1,0",
    "shelf/1,20",
    "shelf/2,0",
    "badge/1",
    "badge/2",
    "page/3",
];

/// Each computed value, and the tag that it is filled with.
const HTML: [(&str, &str); 4] = [
    ("one", "products.id=01"),
    ("ann", "users.id=1"),
    ("shelves", "categories.*"),
    ("about", "static"),
];

/// Reads everything, and gives what had to be loaded.
async fn loaded(node: &Server) -> Vec<&'static str> {
    let mut loaded = Vec::new();
    for place in PLACES {
        let reply = node.get(place).await;
        assert!(matches!(reply.status, 200 | 404), "{reply:?}");
        loaded.extend((reply.source() == "origin").then_some(place));
    }
    for (key, tag) in HTML {
        let post = |path: String| node.request(Method::POST, &format!("/v1/caches/html/{path}"));
        if let token @ [_, ..] =
            send(post(format!("fetch/{key}"))).await.header("seawall-token").as_bytes()
        {
            let query = [("token", str::from_utf8(token).unwrap()), ("tag", tag)];
            let query = serde_html_form::to_string(query).unwrap();
            assert_eq!(
                send(post(format!("fill/{key}?{query}")).body("<p>")).await.json()["done"],
                true
            );
            loaded.push(key);
        }
    }
    loaded
}

async fn suite(db: &impl Database) {
    let service = Service::start(None).await;
    service.state().items.extend(["1", "2"].map(|key| (key.into(), "badge".into())));
    let api = format!("origins.api.url = 'http://127.0.0.1:{}'\n", service.port);
    let pair = Pair::start(&db.url(), &(api + &patient(CACHES))).await;
    let leader = pair.leader().await;
    let (node, other) = (&pair.nodes[1 - leader], &pair.nodes[leader]);
    sync(node).await;
    assert_eq!(loaded(node).await.len(), PLACES.len() + HTML.len());
    for (sql, wanted) in [
        ("UPDATE flags SET v = 2", &[][..]),
        ("UPDATE categories SET visits = 1", &["shelves"]),
        ("UPDATE categories SET name = 'cords' WHERE id = 1", &["page/1", "page/3", "shelves"]),
        ("UPDATE users SET name = 'anna' WHERE id = 1", &["reviews_of/1", "badge/1", "ann"]),
        ("INSERT INTO users VALUES (3, 'cy', 'z')", &[]),
        ("UPDATE products SET v = 11 WHERE id = 1", &["page/1", "shelf/1,0", "shelf/1,20", "one"]),
        (
            "UPDATE products SET category_id = 2 WHERE id = 4",
            &["shelf/1,0", "shelf/1,20", "shelf/2,0"],
        ),
        ("UPDATE categories SET open = 1 WHERE id = 3", &["page/3", "shelves"]),
        ("TRUNCATE reviews", &["reviews_of/1", "reviews_of/2", "reviews_of/3"]),
    ] {
        db.run(sql).await;
        sync(node).await;
        assert_eq!(loaded(node).await, wanted, "{sql}");
        sync(other).await;
        assert_eq!(loaded(other).await, [""; 0], "{sql}");
    }
    assert_eq!(
        other.get("page/1").await.json(),
        json!({"v": 11, "category_id": 1, "name": "cords"})
    );
    assert_eq!(other.get("page/3").await.json()["name"], "maps");
    assert_eq!(each(other, "shelf/2,0", "v").await, json!([20, 40]));

    // A load that has read the old row is still under way when the change is followed.
    node.post("badge/invalidate", json!({"tags": ["users.id=2"]})).await;
    let before = service.state().queries;
    service.state().delay = std::time::Duration::from_secs(2);
    let change = async {
        eventually("the load has read", async || service.state().queries > before).await;
        service.state().delay = std::time::Duration::ZERO;
        service.state().items.insert("2".into(), "gold".into());
        db.run("UPDATE users SET name = 'bob' WHERE id = 2").await;
        sync(node).await;
    };
    assert_eq!(tokio::join!(node.get("badge/2"), change).0.text, "badge");
    assert_eq!(node.get("badge/2").await.text, "gold");
}

#[tokio::test]
async fn postgres_drops_only_what_shows_a_changed_row() {
    suite(&postgres().await).await;
}

#[tokio::test]
async fn mariadb_drops_only_what_shows_a_changed_row() {
    suite(&mysql(Flavor::Mariadb).await).await;
}

#[tokio::test]
async fn a_write_through_seawall_reaches_what_depends_on_it_with_no_following() {
    let db = Scratch::sqlite(SCHEMA);
    let page = CACHES.split("[caches.reviews_of]").next().unwrap();
    let categories = "[caches.categories]\ntable = 'categories'\nwritable = true";
    let node =
        Server::with_config(&format!("origins.db.url = {:?}\n{page}{categories}", db.path())).await;
    tokio::join!(node.get("page/1"), node.get("page/2"), node.get("page/3"));
    assert_eq!(node.put("categories/1", r#"{"name": "cords"}"#).await.status, 200);
    assert_eq!(node.get("page/1").await.json()["name"], "cords");
    assert_eq!(node.get("page/2").await.source(), "local");
    assert_eq!(node.put("categories/3", r#"{"open": 1}"#).await.status, 200);
    assert_eq!(node.get("page/3").await.json()["name"], "maps");
}
