//! The ways to see a node work, held against outside tools. `scripts/install-checkers` installs them.

mod dashboard;
mod drill;
mod explain;
mod log;
mod metrics;
mod overview;
mod spec;

use std::path::{Path, PathBuf};
use std::process::Command;

use seawall_testkit::{Redis, eventually};
use serde_json::Value;

use super::service::Service;
use super::*;

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

fn checkers() -> PathBuf {
    root().join("crates/seawall-server/tests/checkers")
}

/// A program with a time limit, and the pinned tools on every path.
fn checker(program: &str, args: &[&str]) -> Command {
    let tools = root().join("target/tools");
    assert!(tools.join("browser/installed").exists(), "scripts/test installs the checkers");
    let path = format!("{}/node/bin:{}", tools.display(), env!("PATH"));
    let mut command = Command::new("timeout");
    command.args(["300", program]).args(args).env("PATH", path).current_dir(checkers());
    command.env("PYTHONPATH", tools.join("schemathesis"));
    command.env("NODE_PATH", tools.join("browser/node_modules"));
    command
}

/// What a command prints, if it succeeds.
async fn output(command: Command) -> String {
    let Ran { ok, out, err } = run(command).await;
    assert!(ok, "{out}{err}");
    out
}

/// An origin with the items 0 to 49, and a config for it that is open for more of the cache's settings.
async fn items() -> (Service, String) {
    let service = Service::start(None).await;
    service.state().items.extend((0..50).map(|key| (key.to_string(), "v1".into())));
    let config = service.config("") + "keys_path = '/items'\nfilter.trust = true\n";
    (service, config)
}
