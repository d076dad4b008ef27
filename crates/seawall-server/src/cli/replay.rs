//! `seawall replay`.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures_util::{StreamExt, stream};
use hdrhistogram::Histogram;
use http_body_util::BodyExt;
use hyper::Method;
use hyper::header::CACHE_STATUS;
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;

use super::key_file::keys;
use super::remote::{Need, Problem, Remote};
use crate::origin::http::{Service, escape};

const PATIENCE: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub(super) struct Args {
    /// A text file with one key a line
    file: PathBuf,
    #[command(flatten)]
    node: Remote,
    /// The cache to read
    #[arg(long, value_name = "NAME")]
    cache: String,
    /// Requests at a time
    #[arg(long, default_value_t = 16, value_parser = clap::value_parser!(u16).range(1..=4096))]
    concurrency: u16,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Default, Serialize)]
struct Report {
    requests: u64,
    found: u64,
    absent: u64,
    errors: u64,
    /// Answers by the `detail` of their `Cache-Status`.
    sources: BTreeMap<String, u64>,
    hit_rate: f64,
    seconds: f64,
    latency_ms: BTreeMap<&'static str, f64>,
}

enum Reply {
    Answer { found: bool, source: String },
    Problem(Problem),
}

pub(super) async fn run(args: Args) -> Result<()> {
    let server = &args.node.connect(Need::Read)?.0;
    let shown = args.file.display();
    let file = File::open(&args.file).with_context(|| format!("cannot read {shown}"))?;
    let style = ProgressStyle::with_template("{bar:40} {percent}%, {eta} left")?;
    let progress = ProgressBar::new(file.metadata()?.len()).with_style(style);

    let prefix = &format!("/v1/caches/{}/keys/", escape(&args.cache));
    let requests = keys(progress.wrap_read(file)).enumerate().map(|(nth, key)| async move {
        let (line, key) = key?;
        let (path, sent) = (format!("{prefix}{}", escape(&key)), Instant::now());
        let reply = tokio::time::timeout(PATIENCE, ask(server, &path)).await;
        anyhow::Ok((nth, line, reply.context("the server does not answer")??, sent.elapsed()))
    });
    let mut replies = stream::iter(requests).buffer_unordered(args.concurrency.into());
    let (mut report, mut micros, started) =
        (Report::default(), Histogram::<u64>::new(3)?, Instant::now());
    let mut first_error = None;
    while let Some(reply) = replies.next().await {
        let (nth, line, reply, took) = reply.with_context(|| format!("replaying {shown}"))?;
        match reply {
            Reply::Answer { found, source } => {
                *if found { &mut report.found } else { &mut report.absent } += 1;
                *report.sources.entry(source).or_default() += 1;
            }
            Reply::Problem(Problem { code, detail }) => match code.as_str() {
                "bad_key" if nth == 0 => {
                    progress.suspend(|| eprintln!("line {line} is taken for a heading: {detail}"));
                    continue;
                }
                "unknown_cache" | "forbidden" | "no_route" | "cross_site" => bail!(detail),
                "unauthorized" => bail!("the server wants a token; set SEAWALL_READ_TOKEN"),
                _ => {
                    report.errors += 1;
                    first_error = first_error.into_iter().chain([(line, detail)]).min();
                }
            },
        }
        report.requests += 1;
        micros.record(took.as_micros() as u64)?;
    }
    progress.finish_and_clear();
    ensure!(report.requests > 0, "{shown} has no keys; write one a line");
    report.finish(&micros, started.elapsed());
    if args.json {
        println!("{}", serde_json::to_string(&report)?)
    } else {
        report.print()
    }
    match first_error {
        Some((line, detail)) => {
            bail!("{} requests failed, first on line {line}: {detail}", report.errors)
        }
        None => Ok(()),
    }
}

async fn ask(server: &Service, path: &str) -> Result<Reply> {
    let sent = server.send(Method::GET, path, None).await;
    let (head, body) =
        sent.map_err(|error| anyhow!("{error}; is Seawall running there?"))?.into_parts();
    let body = body.collect().await?.to_bytes();
    let source = head
        .headers
        .get(CACHE_STATUS)
        .and_then(|status| status.to_str().ok()?.rsplit_once("detail="));
    Ok(match (head.status.as_u16(), source) {
        (status @ (200 | 404), Some((_, source))) => {
            Reply::Answer { found: status == 200, source: source.into() }
        }
        _ => Reply::Problem(serde_json::from_slice(&body).map_err(|_| {
            anyhow!("{} answered {}, not as Seawall does; check --url", server.base, head.status)
        })?),
    })
}

impl Report {
    fn finish(&mut self, micros: &Histogram<u64>, took: Duration) {
        let hits = self.found + self.absent - self.sources.get("origin").unwrap_or(&0);
        self.hit_rate = hits as f64 / self.requests as f64;
        self.seconds = took.as_secs_f64();
        let quantiles = [("p50", 0.5), ("p90", 0.9), ("p99", 0.99), ("max", 1.0)];
        self.latency_ms =
            quantiles.map(|(name, q)| (name, micros.value_at_quantile(q) as f64 / 1e3)).into();
    }

    fn print(&self) {
        let Self { requests, found, absent, errors, seconds, .. } = self;
        let sources: Vec<_> =
            self.sources.iter().map(|(source, n)| format!("{source} {n}")).collect();
        let latency = ["p50", "p90", "p99", "max"]
            .map(|name| format!("{name} {:.2} ms", self.latency_ms[name]));
        println!(
            "requests  {requests} in {seconds:.2} s ({:.0} a second)",
            *requests as f64 / seconds
        );
        println!("answers   found {found}, absent {absent}, errors {errors}");
        println!("hits      {:.1}% ({})", self.hit_rate * 100.0, sources.join(", "));
        println!("latency   {}", latency.join(", "));
    }
}
