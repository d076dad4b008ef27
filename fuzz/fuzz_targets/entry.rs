//! The decoder of a stored entry, for the server's rows and for a library user's own type.
#![no_main]

#[allow(dead_code)]
#[path = "../../crates/seawall-server/src/row.rs"]
mod row;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
struct Product {
    id: u64,
    name: Option<String>,
    stock: BTreeMap<String, Stock>,
}

#[derive(Serialize, Deserialize)]
enum Stock {
    Gone,
    Counted(i32),
    Kit { price: f64, parts: Vec<Product> },
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    seawall::stored_entry::<row::Row>(data);
    seawall::stored_entry::<Product>(data);
    seawall::stored_entry::<Stock>(data);
});
