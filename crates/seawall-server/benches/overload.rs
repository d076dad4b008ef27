//! What reaches an origin when three nodes are offered far more than its budget. Give the names of
//! scenarios to run only those.
#![allow(clippy::unwrap_used)]

#[path = "../tests/server/siege.rs"]
mod siege;
#[path = "../tests/support/mod.rs"]
mod support;

use std::time::{Duration, Instant};

use siege::{Answer, Call, Meter, Siege, activity, offer, slow_postgres};

const SECOND: Duration = Duration::from_secs(1);
const PHASE: Duration = Duration::from_secs(5);

#[tokio::main(flavor = "current_thread")]
async fn main() {
    rlimit::increase_nofile_limit(20_000).unwrap();
    let names: Vec<_> = std::env::args().skip(1).filter(|name| !name.starts_with('-')).collect();
    let wanted = |name: &str| names.is_empty() || names.iter().any(|wanted| wanted == name);
    if wanted("budget") {
        for busy in [3, 1] {
            budget("rate = 200", 1, busy).await;
            budget("concurrency = 20", 100, busy).await;
        }
    }
    if wanted("cold") {
        cold_start().await;
    }
    if wanted("guesses") {
        for (guesses, misses) in [(0, 50), (2000, 50), (2000, 1_000_000)] {
            guessing(guesses, misses).await;
        }
    }
    if wanted("outage") {
        outage().await;
    }
}

/// Either budget allows 200 calls a second.
async fn budget(budget: &str, millis: u64, busy: usize) {
    let (meter, config) = Meter::start(millis, budget).await;
    let siege = Siege::start(&config).await;
    tokio::time::sleep(2 * SECOND).await;
    let started = Instant::now();
    let load = offer(1000, 4 * PHASE, |turn| siege.read(turn % busy, turn));
    tokio::join!(load, siege.mistreat_redis(PHASE));
    let calls = meter.calls();
    let used = [0, 1, 2, 3].map(|phase| {
        let during = started + phase * PHASE..started + (phase + 1) * PHASE;
        format!(
            "{:.1}%",
            calls.iter().filter(|call| during.contains(&call.at)).count() as f64 / 10.0
        )
    });
    println!("{budget}, 1,000 new keys a second on {busy} of 3 nodes");
    println!("  used with Redis up, frozen, thawed, flushed: {}", used.join(", "));
    println!("  at most {} at once; largest burst {:.0}", meter.peak(), burst(&calls, 200.0));
}

/// The most calls by which any span of time exceeded `rate`.
fn burst(calls: &[Call], rate: f64) -> f64 {
    let levels = calls.windows(2).scan(1.0f64, |level, pair| {
        *level = (*level - (pair[1].at - pair[0].at).as_secs_f64() * rate).max(0.0) + 1.0;
        Some(*level)
    });
    levels.fold(0.0, f64::max)
}

async fn cold_start() {
    let (postgres, config) = slow_postgres(40, "concurrency = 12").await;
    let (siege, mut random) = (Siege::start(&config).await, fastrand::Rng::with_seed(5));
    let memory = async {
        let mut samples = Vec::new();
        for _ in 0..6 {
            tokio::time::sleep(PHASE).await;
            samples.push(siege.servers.iter().map(|it| it.process.memory() >> 20).max().unwrap());
        }
        samples
    };
    let load = offer(3000, 6 * PHASE, |turn| siege.read(turn, random.usize(..8000)));
    let (answers, samples, memory) = tokio::join!(load, activity(&postgres, 6 * PHASE), memory);
    println!("PostgreSQL bears 300 loads a second, 12 at once; 3,000 reads a second of 8,000 keys");
    for (phase, memory) in (0..).zip(memory) {
        let samples =
            samples.iter().filter(|it| (phase * PHASE..(phase + 1) * PHASE).contains(&it.0));
        let (running, open) = samples.fold((0, 0), |most, it| (most.0.max(it.1), most.1.max(it.2)));
        let summary = summary(&answers, phase);
        println!("  {summary}; {running} running, {open} connections; largest node {memory} MiB");
    }
}

async fn guessing(guesses: u32, misses: u32) {
    let (meter, config) = Meter::start(1, "rate = 100").await;
    let limits = "[server]\ntrusted_proxies = ['127.0.0.1']\n[limits]\nclient_misses";
    let siege = Siege::start(&format!("{config}{limits} = {misses}")).await;
    let read = |client: &str, key| siege.read(0, key).header("x-forwarded-for", client);
    let span = if guesses == 0 { Duration::ZERO } else { 2 * PHASE };
    let flood = offer(guesses, span, |turn| read("192.0.2.1", 1_000_000 + turn));
    let (_, normal) = tokio::join!(flood, offer(45, 2 * PHASE, |turn| read("192.0.2.2", turn)));
    let served = normal.iter().filter(|answer| answer.status == 200).count();
    let taken = meter.calls().iter().filter(|call| call.key >= 1_000_000).count();
    println!(
        "rate = 100, client_misses = {misses}, {guesses} guesses a second for 10 s: they made \
         {taken} queries; a normal client had {served} of {} answered",
        normal.len()
    );
}

async fn outage() {
    let (meter, config) = Meter::start(20, "concurrency = 20").await;
    let (mut siege, mut random) = (Siege::start(&config).await, fastrand::Rng::with_seed(5));
    println!("concurrency = 20, a 20 ms origin; 4,000 reads a second, Zipf over 50,000 keys");
    for step in ["up", "flushed", "stopped", "restarted"] {
        match step {
            "flushed" => siege.redis.run("FLUSHALL").await,
            "stopped" => siege.redis.kill(),
            "restarted" => siege.redis.restart().await,
            _ => {}
        }
        let read = |turn| siege.read(turn, 50_000f64.powf(random.f64()) as usize);
        let answers = offer(4000, 2 * PHASE, read).await;
        (0..2).for_each(|phase| println!("  Redis {step}: {}", summary(&answers, phase)));
    }
    println!("  at most {} at once", meter.peak());
}

fn summary(answers: &[Answer], phase: u32) -> String {
    let during = phase * PHASE..(phase + 1) * PHASE;
    let answers: Vec<_> = answers.iter().filter(|it| during.contains(&it.sent)).collect();
    let hits = answers.iter().filter(|it| it.hit).count() * 100 / answers.len();
    let mut refusals: Vec<_> =
        answers.iter().filter(|it| it.status == 503).map(|it| it.took).collect();
    refusals.sort();
    let median = refusals.get(refusals.len() / 2).copied().unwrap_or_default();
    let (reads, refused) = (answers.len(), refusals.len());
    format!("{during:?}: {reads} reads, {hits}% hits, {refused} refused (median {median:.1?})")
}
