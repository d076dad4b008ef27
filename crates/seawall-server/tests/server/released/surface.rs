//! The server's flags, routes, commands, metrics and status fields, one a line in `surface.txt`.
//!
//! `SEAWALL_ACCEPT=1` adds the new ones to it.

use std::collections::BTreeSet;

use serde_json::Value;

use super::*;

async fn flags(found: &mut BTreeSet<String>) {
    let help = run(seawall(&["--help"])).await.out;
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    for command in listed.map_while(|line| line.split_whitespace().next()) {
        found.insert(format!("seawall {command}"));
        for line in run(seawall(&["help", command])).await.out.lines() {
            let flag = line.split_whitespace().next().filter(|word| word.starts_with("--"));
            found.extend(flag.map(|flag| format!("seawall {command} {flag}")));
        }
    }
}

fn fields(found: &mut BTreeSet<String>, path: &str, value: &Value) {
    for (name, value) in value.as_object().into_iter().flatten() {
        let path = format!("{path}.{name}");
        if name != "categories" {
            fields(found, &path, value);
            found.insert(path);
        }
    }
}

#[tokio::test]
async fn nothing_that_was_released_is_gone() {
    let (server, mut found) = (resp::shop(false).await, BTreeSet::new());
    flags(&mut found).await;
    fields(&mut found, "status ", &server.status().await);
    let spec = send(server.request(Method::GET, "/openapi.json")).await.json();
    for (path, methods) in spec["paths"].as_object().unwrap() {
        let methods = methods.as_object().unwrap().keys();
        found.extend(methods.map(|method| format!("route {path} {method}")));
    }
    let metrics = send(server.request(Method::GET, "/metrics")).await.text;
    let metrics = metrics.lines().filter_map(|line| line.strip_prefix("# TYPE "));
    found.extend(metrics.map(|metric| format!("metric {metric}")));
    let client = redis::Client::open(format!("redis://127.0.0.1:{}", server.resp_port())).unwrap();
    let commands: Vec<Vec<redis::Value>> =
        redis::cmd("COMMAND").query(&mut client.get_connection().unwrap()).unwrap();
    let name = |about: &Vec<_>| redis::from_redis_value_ref::<String>(&about[0]).unwrap();
    found.extend(commands.iter().map(|about| format!("command {}", name(about))));

    let released: BTreeSet<String> = include_str!("surface.txt").lines().map(Into::into).collect();
    let gone: Vec<_> = released.difference(&found).collect();
    assert!(gone.is_empty(), "programs rely on {gone:#?}");
    if std::env::var_os("SEAWALL_ACCEPT").is_some() {
        let lines: String = found.iter().map(|line| format!("{line}\n")).collect();
        return std::fs::write("tests/server/released/surface.txt", lines).unwrap();
    }
    let new: Vec<_> = found.difference(&released).collect();
    assert!(new.is_empty(), "to promise these for good, run with SEAWALL_ACCEPT=1: {new:#?}");
}
