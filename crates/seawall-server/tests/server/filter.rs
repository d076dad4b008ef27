//! `plan`, and the filter's settings and health.

use seawall_testkit::{Redis, eventually};

use super::*;

const TABLE: &str = "CREATE TABLE t (id INTEGER PRIMARY KEY); INSERT INTO t VALUES (1), (2)";

fn config(db: &Scratch, filter: &str) -> String {
    format!(
        "[origins.db]\nurl = {:?}\n[caches.t]\ntable = 't'\nfilter = {{ {filter} }}\n",
        db.path()
    )
}

async fn plan(keys: &str, rate: &str) -> serde_json::Value {
    let ran = run(seawall(&["plan", "--keys", keys, "--fp-rate", rate, "--json"])).await;
    serde_json::from_str(&ran.out).expect(&ran.err)
}

#[tokio::test]
async fn plan_gives_the_classic_size_beside_ours() {
    for (rate, bits, gigabytes) in [("0.01%", "19.2", 24.0), ("0.001%", "24.0", 30.0)] {
        let plan = plan("10B", rate).await;
        let number = |field: &str| plan[field].as_f64().unwrap();
        assert_eq!(format!("{:.1}", number("formula_bits_per_key")), bits);
        assert_eq!((number("formula_bytes") / 1e9).round(), gigabytes);
        assert!((1.0..1.06).contains(&(number("bytes") / number("formula_bytes"))), "{plan}");
        assert!(number("bytes") / number("splits") < f64::from(1 << 20));
        assert!(number("allocated_bytes") > 2.0 * number("bytes"));
    }
    for keys in ["10000000000", "10_000_000_000", "1e10"] {
        assert_eq!(plan(keys, "0.0001").await, plan("10B", "0.01%").await);
    }
    let text = run(seawall(&["plan", "--keys", "10B"])).await.out;
    assert!(text.contains("19.2 bits a key") && text.contains("24.0 GB"), "{text}");
}

#[tokio::test]
async fn impossible_numbers_are_refused_by_name() {
    let db = Scratch::sqlite(TABLE);
    let rates = ["0", "1", "2", "-1", "nan"].map(|rate| ("fp_rate", rate));
    let others = [("capacity", "0"), ("max_sub_filters", "17"), ("build_memory", "'1kB'")];
    for (field, value) in rates.into_iter().chain(others) {
        let config = Scratch::with(config(&db, &format!("{field} = {value}")));
        let ran = run(seawall(&["check", "--config", &config.path()])).await;
        let told = ran.out + &ran.err;
        assert!(!ran.ok && told.contains(field), "{field} = {value}: {told}");
    }
    let rates = rates.map(|(_, rate)| ("1", rate, "--fp-rate"));
    for (keys, rate, flag) in
        rates.into_iter().chain([("0", "1%", "--keys"), ("1.5", "1%", "--keys")])
    {
        let ran = run(seawall(&["plan", "--keys", keys, "--fp-rate", rate])).await;
        assert!(!ran.ok && ran.err.contains(&format!("for '{flag}")), "{}", ran.err);
    }
}

#[tokio::test]
async fn a_filter_too_large_for_memory_says_what_it_needs_and_hides_no_row() {
    let db = Scratch::sqlite(TABLE);
    let vast = "trust = true, kind = 'counting', fp_rate = 1e-9, capacity = 10_000_000_000_000";
    let server = Server::with_config(&config(&db, vast)).await;
    let degraded = async || server.status().await["degraded"].to_string();
    eventually("it is reported", async || degraded().await.contains("bytes of memory")).await;
    assert_eq!(server.get("t/1").await.status, 200);
}

#[tokio::test]
async fn a_node_with_no_mirror_takes_what_plan_said_and_reports_its_health() {
    let (db, redis) = (Scratch::sqlite(TABLE), Redis::start().await);
    let filter = "trust = true, mirror = false, build_memory = '1MiB', verify_rate = 0";
    let store = format!("max_lag = '20s'\n[store]\nurl = '{}'\ntimeout = '20s'", redis.url());
    let server = Server::with_config(&(config(&db, filter) + &store)).await;
    assert_eq!(server.filter("t").await["bytes"], plan("2", "0.0001").await["allocated_bytes"]);
    let reads = async || redis.command_counts().await.get("getrange").copied().unwrap_or(0);
    let before = reads().await;
    assert_eq!(server.get("t/3").await.source(), "filter");
    assert!(reads().await > before);
    assert_eq!(server.get("t/2").await.status, 200);
    let health = server.filter("t").await;
    let fields = ["rejecting", "keys", "splits", "sub_filters", "observed_fp_rate", "keeper"];
    assert_eq!(json!(fields.map(|field| &health[field])), json!([true, 2, 1, 1, 0.0, true]));
    assert!(health["fill"].is_f64() && health["expected_fp_rate"].as_f64().unwrap() < 1e-4);
}
