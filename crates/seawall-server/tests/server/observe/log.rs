//! The log as JSON, and the library's spans in it.

use std::fs::{self, File};
use std::process::Stdio;

use seawall_testkit::Process;

use super::*;

#[tokio::test]
async fn every_line_is_json_and_a_query_lies_within_its_read() {
    let log = Scratch::with("");
    let mut command = seawall(&["demo", "--http", "127.0.0.1:0"]);
    command.env("SEAWALL_LOG_FORMAT", "json").env("SEAWALL_LOG", "seawall=debug");
    let stderr = File::create(log.path()).unwrap();
    let mut process = Process::spawn(command.stdout(Stdio::null()).stderr(stderr));
    let lines = || -> Vec<Value> {
        let text = fs::read_to_string(log.path()).unwrap();
        let whole = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        whole.map(|line| serde_json::from_str(line).unwrap()).collect()
    };
    let address =
        |line: &Value| Some(line["message"].as_str()?.strip_prefix("listening on ")?.to_owned());
    eventually("it listens", async || lines().iter().any(|line| address(line).is_some())).await;
    let key = lines().iter().find_map(address).unwrap() + "/v1/caches/products/keys/4242";
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    assert_eq!(send(client.get(&key)).await.status, 200);
    assert_eq!(send(client.put(&key).body(r#"{"stock": 1}"#)).await.status, 200);
    assert!(process.terminate().success());

    let within = |name: &str| {
        let line = lines().into_iter().find(|line| line["span"]["name"] == name).expect(name);
        line["spans"].clone()
    };
    let span = |name| json!({"name": name, "cache": "products", "keys": 1});
    assert_eq!(within("query"), json!([span("read"), span("load")]));
    assert_eq!(within("commit"), json!([{"name": "write", "cache": "products"}]));
}

#[tokio::test]
async fn a_fatal_error_is_json_too_and_an_unknown_format_is_refused() {
    let check = async |format| {
        let mut command = seawall(&["serve", "--config", "no-such-file.toml"]);
        command.env("SEAWALL_LOG_FORMAT", format);
        run(command).await.err
    };
    let line: Value = serde_json::from_str(&check("json").await).unwrap();
    assert!(line["level"] == "ERROR" && line["message"].to_string().contains("no-such-file"));
    assert!(check("yaml").await.contains("text or json"));
}
