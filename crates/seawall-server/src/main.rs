//! The `seawall` binary: caches in front of a database, reached over HTTP or the Redis protocol.

mod app;
mod cli;
mod client;
mod collation;
mod config;
mod health;
mod http;
mod key;
mod listen;
mod node;
mod origin;
mod resp;
mod row;
mod suggest;
mod tags;
mod tls;
mod tokens;

use std::io::IsTerminal;
use std::process::ExitCode;

use tracing_subscriber::EnvFilter;

/// It has no header on each block, which matters with millions of small rows.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let level = EnvFilter::try_from_env("SEAWALL_LOG").unwrap_or_else(|_| EnvFilter::new("info"));
    tracing_subscriber::fmt()
        .with_env_filter(level)
        .with_target(false)
        .with_ansi(std::io::stderr().is_terminal())
        .with_writer(std::io::stderr)
        .init();
    match cli::run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
