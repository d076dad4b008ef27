//! The RESP parser, on any bytes in pieces of any size.
#![no_main]

#[allow(dead_code)]
#[path = "../../crates/seawall-server/src/resp/frame/mod.rs"]
mod frame;
#[path = "../../crates/seawall-server/src/resp/frame/fuzz.rs"]
mod properties;

use frame::{Fault, Parser, plain_get};

libfuzzer_sys::fuzz_target!(|data: &[u8]| properties::check(data));
