//! `seawall unfollow`.

use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::config::{Config, OriginConfig};
use crate::origin::follow::remove;

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub(super) struct Args {
    /// The database that was given to `seawall serve --db`
    #[arg(long, value_name = "URL")]
    db: Option<String>,
    /// The config file that was served
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

pub(super) async fn run(Args { db, config }: Args) -> Result<()> {
    let mut config = config.map_or_else(|| Ok(Config::default()), |file| Config::read(&file))?;
    config.origins.extend(db.map(|url| ("db".into(), OriginConfig { url, ..Default::default() })));
    for (name, origin) in &config.origins {
        let done =
            remove(name, origin, &config).await.with_context(|| format!("origin {name:?}"))?;
        println!("origin {name}: {done}");
    }
    Ok(())
}
