//! The OpenAPI spec, with Schemathesis.

use super::*;

#[tokio::test]
async fn schemathesis_finds_no_reply_that_the_spec_does_not_allow() {
    let mut command = seawall(&["demo"]);
    command.env("SEAWALL_ADMIN_TOKEN", "admin");
    let server = Server::start(command).await;
    let spec = send(server.request(Method::GET, "/openapi.json")).await.json();
    let page = |name| std::fs::read_to_string(root().join("docs").join(name)).unwrap();
    let (manual, paths) =
        (page("http.md") + &page("computed.md"), spec["paths"].as_object().unwrap());
    for path in paths.keys() {
        assert!(manual.contains(path), "{path} is not in the manual");
    }

    let config = checkers().join("schemathesis.toml").display().to_string();
    let examples = std::env::var("SEAWALL_EXAMPLES").unwrap_or("10".into());
    let mut check =
        checker("python3", &["-m", "schemathesis.cli", "--config-file", &config, "run"]);
    check.arg(format!("{}/openapi.json", server.url));
    check.args(["--checks", "all", "--header", "Authorization: Bearer admin", "--no-color"]);
    check.args(["--seed", "1", "--max-examples", &examples, "--suppress-health-check", "all"]);
    let folder = tempfile::tempdir().unwrap();
    check.current_dir(&folder).env("NO_PROXY", "127.0.0.1");
    let report = output(check).await;
    println!("{report}");
    assert!(report.contains("Tested: 24"), "{report}");
}
