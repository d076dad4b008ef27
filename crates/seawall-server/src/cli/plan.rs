//! `seawall plan`: what a filter would take, beside the classic formula.

use std::f64::consts::LN_2;

use anyhow::Result;
use bytesize::ByteSize;
use seawall::{FilterKind, FilterOptions, FilterSize};
use serde::Serialize;

#[derive(clap::Args)]
pub(super) struct Args {
    /// The number of keys, such as 10000000000, 10_000_000_000, 1e10 or 10B
    #[arg(long, value_name = "N", value_parser = keys, allow_hyphen_values = true)]
    keys: u64,
    /// The false-positive rate, such as 0.0001 or 0.01%
    #[arg(long, value_name = "P", value_parser = rate, allow_hyphen_values = true)]
    #[arg(default_value = "0.01%")]
    fp_rate: f64,
    /// Plan a counting filter
    #[arg(long)]
    counting: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Plan {
    keys: u64,
    fp_rate: f64,
    formula_bits_per_key: f64,
    formula_bytes: u64,
    bits_per_key: f64,
    bytes: u64,
    splits: u64,
    probes: u32,
    allocated_bytes: u64,
    sub_filters: Vec<FilterSize>,
}

pub(super) fn run(args: Args) -> Result<()> {
    let Args { keys, fp_rate, .. } = args;
    let kind = if args.counting { FilterKind::Counting } else { FilterKind::Bloom };
    let options = FilterOptions::default().kind(kind).fp_rate(fp_rate);
    let full = options.clone().capacity(keys).max_sub_filters(1).plan(keys)?.swap_remove(0);
    let sub_filters = options.plan(keys)?;
    let cell_bits = if args.counting { 4.0 } else { 1.0 };
    let formula_bits_per_key = cell_bits * -fp_rate.ln() / (LN_2 * LN_2);
    let plan = Plan {
        keys,
        fp_rate,
        formula_bits_per_key,
        formula_bytes: (formula_bits_per_key * keys as f64 / 8.0).ceil() as u64,
        bits_per_key: full.bytes as f64 * 8.0 / keys as f64,
        bytes: full.bytes,
        splits: full.splits,
        probes: full.probes,
        allocated_bytes: sub_filters[0].bytes,
        sub_filters,
    };
    if args.json {
        println!("{}", serde_json::to_string_pretty(&plan)?);
    } else {
        print(&plan);
    }
    Ok(())
}

fn print(plan: &Plan) {
    let size = |bytes| ByteSize(bytes).display().si().to_string();
    println!("One full filter of {} keys at a rate of {}:\n", plan.keys, plan.fp_rate);
    let (bits, bytes) = (plan.formula_bits_per_key, size(plan.formula_bytes));
    println!("  classic formula  {bits:5.1} bits a key  {bytes:>9}");
    println!(
        "  Seawall          {:5.1} bits a key  {:>9}  ({:+.1}%; probes: {}, splits: {})\n",
        plan.bits_per_key,
        size(plan.bytes),
        (plan.bits_per_key / bits - 1.0) * 100.0,
        plan.probes,
        plan.splits,
    );
    println!(
        "`serve` leaves room to grow, and takes {} in the store and on each node with a mirror.\n\
         It adds a sub-filter when the others are full, and rebuilds on reaching the last:\n",
        size(plan.allocated_bytes)
    );
    println!("  sub-filter  {:>15}  {:>8}  {:>9}  {:>9}", "keys", "rate", "size", "splits");
    for (number, FilterSize { capacity, fp_rate, bytes, splits, .. }) in
        (1..).zip(&plan.sub_filters)
    {
        println!("  {number:10}  {capacity:15}  {fp_rate:8.1e}  {:>9}  {splits:9}", size(*bytes));
    }
    println!("\nTo take less, set filter.capacity and filter.max_sub_filters.");
}

fn keys(text: &str) -> Result<u64, &'static str> {
    let text = text.replace('_', "").to_ascii_lowercase();
    let units = [('k', 1e3), ('m', 1e6), ('b', 1e9), ('t', 1e12)];
    let scaled = units.iter().find_map(|(unit, size)| Some((text.strip_suffix(*unit)?, *size)));
    let (digits, unit) = scaled.unwrap_or((&text, 1.0));
    let count = digits.parse().map_or(f64::NAN, |number: f64| number * unit);
    let whole = (1.0..=1e13).contains(&count) && (count - count.round()).abs() < 0.01;
    whole.then(|| count.round() as u64).ok_or("give a whole number from 1 to 1e13, such as 10B")
}

fn rate(text: &str) -> Result<f64, &'static str> {
    // Moving the point in the text keeps 0.01% exactly equal to 0.0001.
    let rate = match text.strip_suffix('%') {
        Some(percent) => format!("{percent}e-2").parse().or(percent.parse().map(|p: f64| p / 1e2)),
        None => text.parse(),
    };
    let in_range = rate.ok().filter(|rate| (1e-9..=0.5).contains(rate));
    in_range.ok_or("give a rate from 1e-9 to 0.5, such as 0.0001 or 0.01%")
}
