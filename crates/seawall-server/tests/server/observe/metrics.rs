//! The metrics and the alert rules, with promtool.

use std::collections::BTreeMap;
use std::fs::{self, File};

use super::*;

async fn scrape(server: &Server) -> (String, BTreeMap<String, f64>) {
    let text = send(server.request(Method::GET, "/metrics")).await.text;
    let samples = text.lines().filter(|line| !line.starts_with('#')).map(|line| {
        let (series, value) = line.rsplit_once(' ').unwrap();
        (series.to_owned(), value.parse().unwrap())
    });
    let samples = samples.collect();
    (text, samples)
}

#[tokio::test]
async fn the_counts_are_the_origins_and_no_key_makes_a_series() {
    let (service, config) = items().await;
    let server = Server::with_config(&config).await;
    server.filter("items").await;
    server.get("items/none").await;
    let before = scrape(&server).await.1;
    for turn in 0..1000 {
        server.get(&format!("items/{}", turn % 100)).await;
    }
    let after = scrape(&server).await.1;
    assert!(before.keys().eq(after.keys()));
    let reads = after.iter().filter(|(series, _)| series.starts_with("seawall_reads_total"));
    assert_eq!(reads.map(|(_, count)| count).sum::<f64>(), 1001.0);
    assert_eq!(after[r#"seawall_queries_total{cache="items"}"#], service.state().queries as f64);
    // A draw of one in 32 gives 31 of these, and a count outside this once in a billion runs.
    let timed = after[r#"seawall_read_duration_seconds_count{cache="items"}"#];
    assert!((3.0..75.0).contains(&timed), "{timed}");
    assert_eq!(after[r#"seawall_read_duration_seconds_bucket{cache="items",le="+Inf"}"#], timed);
}

#[tokio::test]
async fn promtool_accepts_the_metrics_and_the_rules_and_the_manual_lists_them() {
    let redis = Redis::start().await;
    let shop = Scratch::sqlite("CREATE TABLE t (id INTEGER PRIMARY KEY, n INTEGER)");
    let server = Server::with_config(&format!(
        "[store]\nurl = '{}'\n[origins.db]\nurl = '{}'\nfollow = true\n\
         [caches.'é $t']\ntable = 't'\n[lists.top]\ncache = 'é $t'\nscore = 'n'",
        redis.url(),
        shop.path()
    ))
    .await;
    let (text, _) = scrape(&server).await;
    let (file, mut lint) = (Scratch::with(&text), checker("promtool", &["check", "metrics"]));
    lint.stdin(File::open(file.path()).unwrap());
    output(lint).await;
    let rules = root().join("docs/prometheus/alerts.yml");
    output(checker("promtool", &["check", "rules", rules.to_str().unwrap()])).await;
    output(checker("promtool", &["test", "rules", "alerts_test.yml"])).await;

    let names = text.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next());
    let names: Vec<_> = names.collect();
    let rules = fs::read_to_string(rules).unwrap();
    let words = rules.split(|c: char| !c.is_alphanumeric() && c != '_');
    for used in words.filter(|word| word.starts_with("seawall_")) {
        assert!(names.contains(&used.trim_end_matches("_bucket")), "a rule uses {used}");
    }
    let runbook = fs::read_to_string(root().join("docs/runbook.md")).unwrap();
    for alert in rules.lines().filter_map(|line| line.trim().strip_prefix("- alert: ")) {
        assert!(runbook.contains(&format!("### {alert}\n")), "the runbook lacks {alert}");
    }
    let manual = fs::read_to_string(root().join("docs/monitoring.md")).unwrap();
    for name in names {
        assert!(manual.contains(&format!("`{}`", &name["seawall_".len()..])), "{name} is unlisted");
    }
}
