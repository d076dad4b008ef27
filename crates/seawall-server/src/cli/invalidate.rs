//! `seawall invalidate`.

use anyhow::Result;
use serde_json::json;

use super::counted;
use super::remote::{Need, Remote};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("what").required(true).args(["keys", "tag", "all"]))]
pub(super) struct Args {
    /// The cache
    cache: String,
    /// The keys whose rows have changed
    #[arg(value_name = "KEY", allow_negative_numbers = true)]
    keys: Vec<String>,
    /// Invalidate every value that has one of these tags
    #[arg(long, num_args = 1..)]
    tag: Vec<String>,
    /// Invalidate the whole cache
    #[arg(long)]
    all: bool,
    /// With --all, keep the old values to serve while the database is busy
    #[arg(long, requires = "all", conflicts_with_all = ["keys", "tag"])]
    soft: bool,
    #[command(flatten)]
    node: Remote,
}

pub(super) async fn run(Args { cache, keys, tag, all, soft, node }: Args) -> Result<()> {
    let (body, what) = match (all, &tag[..]) {
        (true, _) if soft => (json!({"all": true, "soft": true}), "every key, softly,".into()),
        (true, _) => (json!({"all": true}), "every key".into()),
        (false, []) => (json!({"keys": keys}), counted(keys.len() as u64, "key")),
        (false, _) => (json!({"tags": tag}), counted(tag.len() as u64, "tag")),
    };
    drop(node.connect(Need::Change)?.post(&cache, "invalidate", &body).await?);
    println!("invalidated {what} in cache {cache}");
    Ok(())
}
