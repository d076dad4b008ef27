//! Stock clients on their default settings. `scripts/install-clients` installs them.

use std::path::{Path, PathBuf};
use std::process::Command;

use redis::AsyncCommands;

use super::*;

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// Runs a program to its end, within a time limit, with the pinned tools first on every path.
pub(super) async fn tool(program: &str, args: &[&str], url: &str) -> Ran {
    let tools = root().join("target/tools");
    assert!(tools.join("npm/installed").exists(), "scripts/test installs the clients");
    let path = format!("{0}/redis/bin:{0}/node/bin:{1}", tools.display(), env!("PATH"));
    let mut command = Command::new("timeout");
    command.args(["120", program]).args(args).env("PATH", path).env("SEAWALL_URL", url);
    command
        .env("PYTHONPATH", tools.join("python"))
        .env("NODE_PATH", tools.join("npm/node_modules"));
    command.current_dir(root().join("crates/seawall-server/tests/clients"));
    run(command).await
}

async fn output(program: &str, args: &[&str], url: &str) -> String {
    let Ran { ok, out, err } = tool(program, args, url).await;
    assert!(ok && err.is_empty(), "{program} {args:?}: {out}{err}");
    out
}

async fn redis_rs(url: &str) {
    for url in [url.to_owned(), format!("{url}?protocol=resp3")] {
        let client = redis::Client::open(url).unwrap();
        // Only its half-second deadlines are changed, which a busy machine could miss.
        let patient = redis::AsyncConnectionConfig::new()
            .set_response_timeout(None)
            .set_connection_timeout(None);
        let mut link = client.get_multiplexed_async_connection_with_config(&patient).await.unwrap();
        let rows: Vec<Option<String>> = link.mget(&["categories:1", "categories:0"]).await.unwrap();
        assert_eq!(rows, [Some(r#"{"id":1,"name":"Lanterns"}"#.into()), None]);
        let error = link.get::<_, String>("categories:x").await.unwrap_err();
        assert_eq!(error.code(), Some("BAD_KEY"));
        let mut group = redis::pipe();
        group.atomic().del("categories:1").get("categories:1");
        let (named, row): (u32, String) =
            group.query(&mut client.get_connection().unwrap()).unwrap();
        assert_eq!((named, Some(row)), (1, rows[0].clone()));
    }
}

async fn every_client(tokens: bool) {
    let server = shop(tokens).await;
    let port = server.resp_port().to_string();
    let url = format!("redis://{}127.0.0.1:{port}", if tokens { ":admin@" } else { "" });
    let login = [vec!["-p", &port], if tokens { vec!["-a", "admin"] } else { vec![] }].concat();

    for protocol in [&[][..], &["-3"]] {
        let args =
            [&login, protocol, &["--no-auth-warning", "MGET", "categories:2", "categories:0"]];
        assert_eq!(
            output("redis-cli", &args.concat(), "").await,
            "{\"id\":2,\"name\":\"Ropes\"}\n\n"
        );
    }
    for test in [&["-t", "ping"][..], &["-P", "8", "-r", "50", "GET", "products:__rand_int__"]] {
        let report =
            output("redis-benchmark", &[&login, &["-n", "400"][..], test].concat(), "").await;
        assert!(report.contains("400 requests completed"), "{report}");
    }
    redis_rs(&url).await;
    for (program, script) in
        [("python3", "redis_py.py"), ("node", "ioredis.cjs"), ("node", "node_redis.cjs")]
    {
        assert_eq!(output(program, &[script], &url).await, "passed\n");
    }
}

#[tokio::test]
async fn stock_clients_work_with_no_token() {
    every_client(false).await;
}

#[tokio::test]
async fn stock_clients_work_with_a_token() {
    every_client(true).await;
}

#[tokio::test]
async fn the_python_and_node_recipes_run_as_printed() {
    let server = shop(false).await;
    let url = format!("redis://127.0.0.1:{}", server.resp_port());
    let page = std::fs::read_to_string(root().join("docs/recipes.md")).unwrap();
    let mut ran = 0;
    for block in page.split("```").skip(1).step_by(2) {
        let (program, flag, code) = match block.split_once('\n').unwrap() {
            ("python", code) => ("python3", "-c", code),
            ("js", code) => ("node", "-e", code),
            _ => continue,
        };
        let printed = output(program, &[flag, code], &url).await;
        assert!(
            printed.starts_with("Harbour chart no. 42\n") && printed.ends_with("9.95\n"),
            "{printed}"
        );
        ran += 1;
    }
    assert_eq!(ran, 3);
}
