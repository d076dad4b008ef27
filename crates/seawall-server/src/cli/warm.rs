//! `seawall warm`.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use futures_util::{StreamExt, TryStreamExt};
use http_body_util::BodyExt;
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::{Value, json};
use tokio_util::codec::{FramedRead, LinesCodec};
use tokio_util::io::StreamReader;

use super::counted;
use super::key_file;
use super::remote::{Need, Node, Problem, Remote};
use crate::node::Progress;

/// The keys of a file that go in one request.
const BATCH: usize = 1000;

#[derive(clap::Args)]
pub(super) struct Args {
    /// The cache. By default it is warmed with every key that its origin lists
    cache: String,
    /// A query that selects the keys, the most wanted first
    #[arg(long, value_name = "QUERY", conflicts_with = "keys")]
    sql: Option<String>,
    /// A text file with one key a line
    #[arg(long, value_name = "FILE")]
    keys: Option<PathBuf>,
    /// The most keys to load
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    limit: Option<u64>,
    #[command(flatten)]
    node: Remote,
}

struct Warming {
    node: Node,
    cache: String,
    bar: ProgressBar,
    /// Of the requests that have ended.
    so_far: Progress,
}

pub(super) async fn run(Args { cache, sql, keys, limit, node }: Args) -> Result<()> {
    let style = ProgressStyle::with_template("{bar:40} {human_pos} keys, {elapsed}")?;
    let (node, bar) = (node.connect(Need::Change)?, ProgressBar::no_length().with_style(style));
    let mut warming = Warming { node, cache, bar, so_far: Progress::default() };
    let outcome = match keys {
        Some(file) => warming.file(&file, limit).await,
        None => warming.ask(json!({"sql": sql, "limit": limit})).await,
    };
    let Warming { cache, bar, so_far: Progress { warm, failed, error, .. }, .. } = warming;
    bar.finish_and_clear();
    if outcome.is_ok() || warm > 0 {
        let (keys, seconds) = (counted(warm, "key"), bar.elapsed().as_secs_f64());
        println!("warmed {keys} of cache {cache} in {seconds:.1} s");
    }
    outcome?;
    ensure!(
        failed == 0,
        "{} could not be loaded, the first being {}",
        counted(failed, "key"),
        error.unwrap_or_default()
    );
    Ok(())
}

impl Warming {
    async fn file(&mut self, path: &Path, limit: Option<u64>) -> Result<()> {
        let shown = path.display();
        let file = File::open(path).with_context(|| format!("cannot read {shown}"))?;
        let keys: Vec<_> =
            key_file::keys(file).collect::<Result<_>>().with_context(|| shown.to_string())?;
        let (line, first) =
            keys.first().with_context(|| format!("{shown} has no keys; write one a line"))?;
        let tried =
            self.node.post(&self.cache, "warm", &json!({"keys": [first], "limit": 0})).await;
        let has_heading = match tried {
            Err(why) if why.downcast_ref().is_some_and(|it: &Problem| it.code == "bad_key") => {
                eprintln!("line {line} is taken for a heading: {why}");
                true
            }
            tried => tried?.collect().await.map(|_| false)?,
        };
        let keys = &keys[has_heading.into()..];
        let keys = &keys[..limit.map_or(keys.len(), |limit| keys.len().min(limit as usize))];
        self.bar.set_length(keys.len() as u64);
        for batch in keys.chunks(BATCH) {
            let keys = Vec::from_iter(batch.iter().map(|(_, key)| key));
            let lines =
                || format!("lines {} to {} of {shown}", batch[0].0, batch[batch.len() - 1].0);
            self.ask(json!({"keys": keys})).await.with_context(lines)?;
        }
        Ok(())
    }

    async fn ask(&mut self, body: Value) -> Result<()> {
        let reports = self.node.post(&self.cache, "warm", &body).await?.into_data_stream();
        let reports = StreamReader::new(reports.map_err(std::io::Error::other));
        let (mut lines, mut last) =
            (FramedRead::new(reports, LinesCodec::new()), Progress::default());
        while let Some(Ok(line)) = lines.next().await {
            last = serde_json::from_str(&line)?;
            if let (None, Some(total)) = (self.bar.length(), last.total) {
                self.bar.set_length(total);
            }
            self.bar.set_position(self.so_far.warm + self.so_far.failed + last.warm + last.failed);
        }
        self.so_far.warm += last.warm;
        self.so_far.failed += last.failed;
        if !last.done {
            bail!(last.error.unwrap_or("the node stopped before the last key".into()));
        }
        self.so_far.error = self.so_far.error.take().or(last.error);
        Ok(())
    }
}
