//! Hot keys in the config and the status.

use seawall_testkit::{Redis, eventually};

use super::*;

const ITEMS: &str =
    "CREATE TABLE items (id INTEGER PRIMARY KEY); INSERT INTO items VALUES (1), (7)";

fn config(db: &Scratch, hot_keys: &str) -> String {
    format!(
        "origins.db.url = {:?}\n[caches.items]\ntable = 'items'\nlocal_memory = '0B'\n\
         max_lag = '20s'\n[caches.items.hot_keys]\n{hot_keys}\n",
        db.path()
    )
}

#[tokio::test]
async fn the_status_lists_found_and_declared_keys() {
    let (db, redis) = (Scratch::sqlite(ITEMS), Redis::start().await);
    let store = format!("[store]\nurl = {:?}\ntimeout = '20s'", redis.url());
    let server =
        Server::with_config(&(config(&db, "threshold = 1\nkeys = ['007', 8]") + &store)).await;
    let mut listed = json!([]);
    eventually("the key is hot and copied", async || {
        server.get("items/1").await;
        listed = server.status().await["caches"]["items"]["hot_keys"].take();
        listed[0]["key"] == "1" && listed[0]["copies"] == 1
    })
    .await;
    assert!(listed[0]["rate"].as_u64().unwrap() > 0 && listed[0]["declared"] == false);
    assert_eq!(listed[1], json!({"key": "7", "rate": 0, "copies": 0, "declared": true}));
    assert_eq!(listed[2]["key"], "8");
}

#[tokio::test]
async fn a_bad_setting_is_refused_by_name() {
    let db = Scratch::sqlite(ITEMS);
    for (hot_keys, wanted) in [
        ("threshold = 0", "threshold must be between 1"),
        ("treshold = 5", r#"did you mean "threshold"?"#),
        ("keys = ['seven']", r#"hot_keys.keys: "seven" is not an integer"#),
        ("keys = [1.5]", "keys: write each key as a whole number or in quotes"),
        (&format!("keys = {:?}", [0; 1001]), "hot_keys.keys: 1001 keys are declared hot"),
    ] {
        let file = Scratch::with(config(&db, hot_keys));
        let Ran { ok, err, .. } = run(seawall(&["check", "--config", &file.path()])).await;
        assert!(!ok && err.contains(wanted), "{err}");
    }
}
