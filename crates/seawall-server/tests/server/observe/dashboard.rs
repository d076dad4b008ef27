//! The dashboard, in Chromium.

use super::*;

const MARKUP: &str = r#"<img src=x onerror="console.error(1)"></code>&amp; /?#%"#;

#[tokio::test]
async fn the_page_agrees_with_the_origin_and_shows_keys_as_text() {
    let (service, config) = items().await;
    service.state().delay = std::time::Duration::from_millis(20);
    // Were the reads slow, every unknown key would be verified, and none would end at the filter.
    let config = config + "filter.verify_rate = 0\n";
    let alike = Vec::from_iter((1..=7).map(|user| format!("tenant:acme:user:{user}")));
    let config = config
        + &format!(
            "hot_keys.keys = {:?}\n[server]\nread_token = 'reader'",
            [&alike[..], &[MARKUP.into()]].concat()
        );
    let server = Server::with_config(&config).await;
    let status = || send(server.request(Method::GET, "/v1/status").bearer_auth("reader"));
    let rejecting =
        async || status().await.json()["caches"]["items"]["filter"]["rejecting"] == true;
    eventually("the filter is ready", rejecting).await;
    let folder = tempfile::tempdir().unwrap();
    let redis = Redis::start().await;
    let pages = ["write-race", "hot-key"].map(|it| (it, folder.path().join(format!("{it}.html"))));
    let mut script = checker("node", &["dashboard.cjs", &server.url, "reader", MARKUP]);
    for (drill, page) in &pages {
        let mut command = seawall(&["drill", drill, "--redis", &redis.url(), "--html"]);
        command.arg(page);
        let table = output(command).await;
        assert!(table.contains(drill), "{table}");
        script.arg(page);
    }
    let seen: Value = serde_json::from_str(&output(script).await).unwrap();
    assert_eq!(seen["errors"], json!([]));
    let (reads, queries) = (seen["reads"].as_u64().unwrap(), service.state().queries as u64);
    assert_eq!(seen["totals"].as_array().unwrap()[..3], [reads, queries, reads - queries]);
    let ends: [u64; 8] = serde_json::from_value(seen["ends"].clone()).unwrap();
    let [local, _, filter, _, shared, origin, ..] = ends;
    assert_eq!((ends.iter().sum::<u64>(), origin), (reads, queries));
    assert!(local > 0 && filter > 0 && shared > 0, "{ends:?}");
    assert_eq!([&seen["health"], &seen["filter"]], ["Healthy", "Rejecting"]);
    assert!(seen["value"][1].as_str().unwrap().contains("fresh for"), "{seen}");
    assert_eq!(seen["markup"][0], json!(MARKUP).to_string());
    assert_eq!(seen["markup"][3], "The key does not exist");
    let is_hot = |key: &str| seen["hot"].as_array().unwrap().contains(&key.into());
    assert!(is_hot(MARKUP) && alike.iter().all(|key| is_hot(key)), "{seen}");
    let shoe = r#"A read of "shoe " would be told that there is no such key, since the filter has never seen it."#;
    assert_eq!(seen["shoe"], shoe);
    for chart in ["Wrong answers so far", "Calls to each shard"] {
        assert!(seen["charts"].as_array().unwrap().contains(&chart.into()), "{seen}");
    }
    assert_eq!([&seen["images"], &seen["areas"]], [0, 8]);
}

#[tokio::test]
async fn the_demo_sends_its_own_traffic_when_asked_and_still_stops_cleanly() {
    let mut server = Server::start(seawall(&["demo", "--traffic"])).await;
    eventually("the shop is busy", async || {
        let products = server.status().await["caches"]["products"].take();
        ["local_hits", "rejected", "queries", "writes"].iter().all(|it| products[it] != 0)
    })
    .await;
    assert_eq!(server.status().await["caches"]["products"]["failed"], 0);
    assert!(server.process.terminate().success());
}
