//! The explain route, across two nodes.

use super::*;

#[tokio::test]
async fn one_node_explains_what_another_does_and_loads_nothing() {
    let (mut redis, (service, config)) = (Redis::start().await, items().await);
    let config =
        config + &format!("max_lag = '3s'\n[store]\nurl = '{}'\ntimeout = '10s'", redis.url());
    let (a, b) = tokio::join!(Server::with_config(&config), Server::with_config(&config));
    b.filter("items").await;
    let ask = async |path: &str| send(b.request(Method::GET, &format!("/v1/caches/{path}"))).await;
    let explain = async |key: &str| ask(&format!("items/explain/{key}")).await.json();

    a.get("items/1").await;
    let stored = explain("1").await;
    assert_eq!([&stored["store"]["state"], &stored["gate"]], ["fresh", "maybe"]);
    assert!(stored["store"]["fresh_seconds"].as_f64().unwrap() > 300.0, "{stored}");
    assert!(stored["local"].is_null() && stored["lease_seconds"].is_null(), "{stored}");
    assert_eq!(explain("a/b%20c").await["key"], "a/b c");
    assert_eq!(ask("itms/explain/1").await.problem(), "400 unknown_cache");
    assert_eq!(ask("items/explain/%FF").await.problem(), "400 bad_key");

    service.state().delay = std::time::Duration::from_secs(60);
    let _load = tokio::spawn(a.key(Method::GET, "items/2").send());
    eventually("the lease shows", async || explain("2").await["lease_seconds"].is_f64()).await;
    eventually("the other node loads", async || service.state().queries == 2).await;
    assert_eq!(explain("2").await["flight"], false);
    assert_eq!(b.status().await["caches"]["items"]["queries"], 0);

    redis.kill();
    assert!(explain("1").await["store_error"].is_string());
}
