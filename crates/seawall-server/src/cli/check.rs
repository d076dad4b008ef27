//! `seawall check`.

use std::path::Path;

use anyhow::{Result, ensure};

use super::counted;
use super::listeners::Listeners;
use crate::config::Config;
use crate::node::{Node, Purpose};
use crate::observe::health::degraded;

pub(super) async fn run(file: &Path) -> Result<()> {
    let config = Config::read(file)?;
    let (node, mut faults) = Node::open(config.clone(), Purpose::Check).await;
    let is_new = |new: &anyhow::Error| faults.iter().all(|it| it.to_string() != new.to_string());
    faults.extend(Listeners::of(&config).await.err().filter(is_new));
    faults.extend(degraded(&node).into_iter().map(anyhow::Error::msg));
    for (name, served) in &node.caches {
        println!("ok: cache {name}: {}", served.summary);
    }
    for (name, listed) in &node.lists {
        println!("ok: list {name}: {}", listed.summary);
    }
    for note in &node.notes {
        println!("note: {note}");
    }
    for fault in &faults {
        eprintln!("fault: {fault:#}");
    }
    ensure!(
        faults.is_empty(),
        "{} has {} to mend",
        file.display(),
        counted(faults.len() as u64, "fault")
    );
    Ok(())
}
