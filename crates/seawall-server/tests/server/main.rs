//! The `seawall` binary against real databases, over real sockets.
#![allow(clippy::unwrap_used)]

mod access;
mod commands;
mod computed;
mod contained;
mod filter;
mod fleet;
mod follow;
mod hot_keys;
mod http_origin;
mod limits;
mod lists;
mod mysql;
mod observe;
mod operate;
mod pages;
mod postgres;
mod rates;
mod released;
mod resp;
mod rig;
mod routes;
mod service;
#[allow(dead_code, reason = "the benchmark uses the rest")]
mod siege;
mod snapshot;
mod sql;
mod sqlite;
#[path = "../support/mod.rs"]
mod support;

use reqwest::Method;
use serde_json::json;
use support::*;

async fn demo() -> Server {
    Server::start(seawall(&["demo"])).await
}
