//! `seawall status`.

use std::collections::BTreeMap;
use std::fmt::Write as _;
use std::io::Write as _;
use std::time::Duration;

use anyhow::Result;
use humantime_serde::re::humantime::format_duration;
use serde::Deserialize;
use serde_json::Value;

use super::remote::{Need, Remote};
use crate::fleet::nodes::{Fleet, Member, State};

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    node: Remote,
    /// Print the node's whole status as JSON, with the fleet under `fleet`
    #[arg(long)]
    json: bool,
}

/// The parts of `/v1/status` that are shown. A node of an earlier release lacks some.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    version: String,
    uptime_seconds: u64,
    degraded: Vec<String>,
    config: Option<Config>,
    unopened: BTreeMap<String, BTreeMap<String, String>>,
    caches: BTreeMap<String, Counts>,
    lists: BTreeMap<String, Counts>,
}

#[derive(Deserialize)]
struct Config {
    error: Option<String>,
    needs_restart: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Counts {
    reads: u64,
    queries: u64,
    refused: u64,
    failed: u64,
    computed: bool,
    failing: Option<String>,
    refusing: Option<String>,
}

pub(super) async fn run(Args { node, json }: Args) -> Result<()> {
    let node = node.connect(Need::Read)?;
    let mut status: Value = node.get("/v1/status").await?;
    let fleet = node.get::<Fleet>("/v1/fleet").await.ok();
    let text = match json {
        true => {
            status.as_object_mut().map(|it| it.insert("fleet".into(), serde_json::json!(fleet)));
            format!("{status:#}\n")
        }
        false => describe(serde_json::from_value(status)?, fleet)?,
    };
    // A reader such as `head` may have had enough.
    let _ = std::io::stdout().write_all(text.as_bytes());
    Ok(())
}

fn describe(mut status: Status, fleet: Option<Fleet>) -> Result<String> {
    let health = if status.degraded.is_empty() { "healthy" } else { "degraded" };
    let mut out =
        format!("Seawall {}, up {}: {health}\n", status.version, span(status.uptime_seconds));
    for fault in &status.degraded {
        writeln!(out, "  {fault}")?;
    }
    if let Some(Config { error, needs_restart }) = &status.config {
        if let Some(error) = error {
            writeln!(out, "The latest reload failed, and the old config is in use: {error}")?;
        }
        if !needs_restart.is_empty() {
            writeln!(out, "A restart is needed to apply {}", needs_restart.join(", "))?;
        }
    }
    out += &table(
        ["NAME", "KIND", "STATE", "READS", "QUERIES", "REFUSED", "FAILED"],
        3,
        sources(&mut status),
    );
    if let Some(fleet) = fleet.filter(|it| it.nodes.len() > 1 || it.error.is_some()) {
        out += &table(
            ["NODE", "VERSION", "STATE", "READS", "QUERIES"],
            3,
            fleet.nodes.iter().map(member),
        );
        out.extend(fleet.error.map(|why| format!("The other nodes are not known, since {why}\n")));
    }
    Ok(out)
}

/// Each cache and list, with the one that has sent the most queries first.
fn sources(Status { caches, lists, unopened, .. }: &mut Status) -> Vec<[String; 7]> {
    let mut rows = Vec::new();
    for (kind, all) in [("cache", caches), ("list", lists)] {
        let unopened = unopened.remove(&format!("{kind}s")).unwrap_or_default();
        unopened.keys().for_each(|name| _ = all.entry(name.clone()).or_default());
        for (name, it) in all {
            let state = match (&it.failing, &it.refusing) {
                _ if unopened.contains_key(name) => "not open",
                (Some(_), _) => "failing",
                (_, Some(_)) => "refusing",
                _ => "ok",
            };
            let kind = if it.computed { "computed" } else { kind };
            rows.push((
                [name.as_str(), kind, state],
                [it.reads, it.queries, it.refused, it.failed],
            ));
        }
    }
    rows.sort_by_key(|(_, [reads, queries, ..])| std::cmp::Reverse((*queries, *reads)));
    let cells = |(words, counts): ([&str; 3], [u64; 4])| {
        std::array::from_fn(|at| {
            words.get(at).map_or_else(|| counts[at - 3].to_string(), |it| it.to_string())
        })
    };
    rows.into_iter().map(cells).collect()
}

fn member(node: &Member) -> [String; 5] {
    let state = match node.state {
        State::Up if node.faults > 0 => "degraded".into(),
        State::Up => "up".into(),
        State::Stopped => format!("stopped {} ago", span(node.age_seconds as u64)),
        State::Silent => format!("silent for {}", span(node.age_seconds as u64)),
    };
    let (reads, queries) =
        node.caches.values().fold((0, 0), |sum, it| (sum.0 + it.reads, sum.1 + it.queries));
    [node.name.clone(), node.version.clone(), state, reads.to_string(), queries.to_string()]
}

fn span(seconds: u64) -> String {
    let seconds = if seconds < 600 { seconds } else { seconds - seconds % 60 };
    format_duration(Duration::from_secs(seconds)).to_string()
}

/// The first `words` columns are set to the left, and the rest to the right.
fn table<const N: usize>(
    heading: [&str; N],
    words: usize,
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let rows = Vec::from_iter([heading.map(String::from)].into_iter().chain(rows));
    let width = |at: usize| rows.iter().map(|row| row[at].chars().count()).max().unwrap_or(0);
    let line = |row: &[String; N]| {
        let cell = |(at, text): (usize, &String)| match at < words {
            true => format!("{text:<0$}", width(at)),
            false => format!("{text:>0$}", width(at)),
        };
        Vec::from_iter(row.iter().enumerate().map(cell)).join("  ") + "\n"
    };
    format!("\n{}", String::from_iter(rows.iter().map(line)))
}
