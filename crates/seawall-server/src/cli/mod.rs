//! The command line.

mod check;
mod demo;
mod init;
mod invalidate;
mod key_file;
mod listeners;
mod plan;
mod remote;
mod replay;
mod serve;
mod shoppers;
mod status;
mod unfollow;
mod warm;

use std::num::NonZeroU8;
use std::path::PathBuf;

use anyhow::Result;
use clap::{Parser, Subcommand};
use tokio::runtime::Runtime;

/// A cache that keeps your database standing.
#[derive(Parser)]
#[command(name = "seawall", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Serve a generated shop, with commands to try
    Demo(demo::Args),
    /// Serve tables of a database, or the caches of a config file
    Serve(serve::Args),
    /// Print a commented config for a database
    Init {
        /// postgres://user@host/database, mysql://user@host/database, sqlite:PATH or a plain path
        #[arg(long, value_name = "URL")]
        db: String,
    },
    /// Try a config, its origins and its store, and say what to mend
    Check {
        /// The config file
        #[arg(long, value_name = "FILE")]
        config: PathBuf,
    },
    /// Show a node's caches and lists, the busiest first, and what is degraded
    Status(status::Args),
    /// Load a cache's keys ahead of their readers, with what the database has to spare
    Warm(warm::Args),
    /// Say that keys, tags or a whole cache have changed
    Invalidate(invalidate::Args),
    /// Print the size of a filter, beside the classic formula
    Plan(plan::Args),
    /// Bring about each failure, with its defence off and then on
    Drill(crate::drill::Args),
    /// Remove the replication slot and the publication that following left in PostgreSQL
    Unfollow(unfollow::Args),
    /// Send a file of keys to a server, and report hits and latency
    Replay(replay::Args),
}

pub(crate) fn run() -> Result<()> {
    match Cli::parse().command {
        Command::Demo(args) => demo::run(args),
        Command::Serve(args) => args.run(),
        Command::Init { db } => block_on(None, init::run(db)),
        Command::Check { config } => block_on(None, check::run(&config)),
        Command::Status(args) => block_on(None, status::run(args)),
        Command::Warm(args) => block_on(None, warm::run(args)),
        Command::Invalidate(args) => block_on(None, invalidate::run(args)),
        Command::Plan(args) => plan::run(args),
        Command::Drill(args) => block_on(None, crate::drill::run(args)),
        Command::Unfollow(args) => block_on(None, unfollow::run(args)),
        Command::Replay(args) => block_on(None, replay::run(args)),
    }
}

fn block_on(threads: Option<NonZeroU8>, command: impl Future<Output = Result<()>>) -> Result<()> {
    let runtime = match threads {
        None => Runtime::new()?,
        Some(threads) => {
            let mut builder = tokio::runtime::Builder::new_multi_thread();
            builder.worker_threads(threads.get().into()).enable_all().build()?
        }
    };
    let outcome = runtime.block_on(command);
    // A SQLite call may still be waiting for a lock that nobody needs any more.
    runtime.shutdown_timeout(std::time::Duration::from_secs(1));
    outcome
}

/// As in "1 key" and "2 keys".
fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
