//! The `seawall` binary: caches in front of a database, reached over HTTP or the Redis protocol.

mod access;
mod cli;
mod client;
mod collation;
mod config;
mod digest;
mod drill;
mod fleet;
mod http;
mod key;
mod listen;
mod node;
mod observe;
mod origin;
mod resp;
mod row;
mod secret;
mod suggest;

use std::process::ExitCode;

use crate::observe::log;

/// It has no header on each block, which matters with millions of small rows.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    // Linux fills the allocator's freed pages again to make huge ones, so a process with a steady
    // heap would go on growing. A sandbox that refuses this costs only that memory.
    #[cfg(target_os = "linux")]
    let _ = nix::sys::prctl::set_thp_disable(true);
    let format = log::start();
    let json = matches!(format, Ok(log::Format::Json));
    let Err(error) = format.and_then(|_| cli::run()) else { return ExitCode::SUCCESS };
    match json {
        true => tracing::error!("{error:#}"),
        false => eprintln!("error: {error:#}"),
    }
    ExitCode::FAILURE
}
