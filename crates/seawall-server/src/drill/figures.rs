//! What the runs come to. This is also the shape of `--json`.

use std::fmt;
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::Result;
use seawall::StoreKind;
use serde::Serialize;

use super::database::{Event, WORKERS};
use super::plan::Drill;
use super::postgres;
use super::stage::{FLEET, SPAN, WAIT};
use super::traffic::{Read, Verdict};

pub(super) const STEP: Duration = Duration::from_millis(50);

#[derive(Serialize)]
pub(super) struct Report {
    version: &'static str,
    store: &'static str,
    nodes: u32,
    /// How the figures came about, for people.
    pub(super) method: String,
    pub(super) drills: Vec<Outcome>,
}

#[derive(Serialize)]
pub(super) struct Outcome {
    pub(super) name: &'static str,
    pub(super) failure: &'static str,
    pub(super) note: Option<&'static str>,
    pub(super) off: Run,
    pub(super) on: Run,
}

#[derive(Serialize)]
pub(super) struct Run {
    pub(super) defence: &'static str,
    pub(super) reads: u64,
    pub(super) origin_queries: u64,
    /// The most calls that ran or queued in the database at one time.
    pub(super) peak_concurrency: u32,
    pub(super) latency_ms: Latency,
    pub(super) stale: u64,
    pub(super) refused: u64,
    pub(super) failed: u64,
    pub(super) wrong: u64,
    /// The calls that each primary of the store answered.
    pub(super) shard_calls: Vec<u64>,
    pub(super) timeline: Timeline,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) watched: Option<Watched>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) retried: Option<Retried>,
}

/// The reads that a drill on PostgreSQL is about. None is of a locked table.
#[derive(Serialize)]
pub(super) struct Watched {
    /// Those that were sent in the part of the run that is watched.
    reads: u64,
    /// Those of them that were refused or failed.
    unanswered: u64,
    /// Among the reads that were sent in each step, over the whole run.
    pub(super) unanswered_percent: Vec<f64>,
}

/// What clients that retry came to.
#[derive(Serialize)]
pub(super) struct Retried {
    pub(super) tries: u64,
    /// From then on, every read was answered at its first try.
    pub(super) recovered_ms: Option<u64>,
}

/// Of every read, the refused ones too.
#[derive(Serialize)]
pub(super) struct Latency {
    pub(super) p50: f64,
    pub(super) p99: f64,
    max: f64,
}

/// One number for each step, until the last read was answered.
#[derive(Serialize)]
pub(super) struct Timeline {
    step_ms: u128,
    pub(super) origin_queries: Vec<u32>,
    pub(super) peak_concurrency: Vec<u32>,
    /// Among the reads that were sent in the step.
    pub(super) slowest_ms: Vec<f64>,
    /// Among the reads that were sent up to the step's end.
    pub(super) wrong_so_far: Vec<u32>,
}

impl Report {
    pub(super) fn new(
        store: Option<StoreKind>,
        ran: &[Drill],
        drills: Vec<Outcome>,
    ) -> Result<Self> {
        let (store, nodes, fleet) = match store {
            None => ("embedded", 1, "one node"),
            Some(StoreKind::Cluster) => ("cluster", FLEET, "three nodes on a Cluster"),
            Some(StoreKind::Sentinel) => ("sentinel", FLEET, "three nodes under Sentinel"),
            Some(_) => ("single", FLEET, "three nodes on one Redis"),
        };
        let on_sqlite = format!(
            "Each run sent {SPAN:?} of reads through {fleet} to SQLite, where a query holds one of \
             {WORKERS} workers for 5 ms unless the drill says otherwise. A budget is {WORKERS} \
             queries at once, and a wait of {WAIT:?}. Every answer was checked against the database."
        );
        let method = match ran.iter().filter(|drill| drill.is_on_postgres()).count() {
            0 => on_sqlite,
            all if all == ran.len() => postgres::method()?,
            _ => format!("{on_sqlite} {}", postgres::method()?),
        };
        Ok(Self { version: env!("CARGO_PKG_VERSION"), store, nodes, method, drills })
    }
}

impl Run {
    pub(super) fn new(
        defence: &'static str,
        started: Instant,
        reads: &[Read],
        events: &[Event],
        shard_calls: Vec<u64>,
    ) -> Self {
        let count = |verdict| reads.iter().filter(|read| read.verdict == verdict).count() as u64;
        let mut times: Vec<_> = reads.iter().map(|read| read.took).collect();
        times.sort_unstable();
        let at = |percent: usize| {
            let rank = (times.len() * percent).div_ceil(100).saturating_sub(1);
            times.get(rank).copied().map_or(0.0, millis)
        };
        Self {
            defence,
            reads: reads.len() as u64,
            origin_queries: events.iter().filter(|event| event.query).count() as u64,
            peak_concurrency: events.iter().map(|event| event.inside).max().unwrap_or(0),
            latency_ms: Latency { p50: at(50), p99: at(99), max: at(100) },
            stale: count(Verdict::Stale),
            refused: count(Verdict::Refused),
            failed: count(Verdict::Failed),
            wrong: count(Verdict::Wrong),
            shard_calls,
            timeline: Timeline::new(started, reads, events),
            watched: None,
            retried: None,
        }
    }

    /// The headings of [`cells`](Self::cells).
    pub(super) const COLUMNS: [&str; 9] =
        ["reads", "queries", "at once", "p50 ms", "p99 ms", "stale", "refused", "failed", "wrong"];

    pub(super) fn cells(&self) -> [String; 9] {
        let time =
            |ms: f64| if ms < 10.0 { format!("{ms:.2}") } else { grouped(ms.round() as u64) };
        [
            grouped(self.reads),
            grouped(self.origin_queries),
            grouped(self.peak_concurrency.into()),
            time(self.latency_ms.p50),
            time(self.latency_ms.p99),
            grouped(self.stale),
            grouped(self.refused),
            grouped(self.failed),
            grouped(self.wrong),
        ]
    }
}

impl Outcome {
    /// What the figures of the table leave out.
    pub(super) fn remarks(&self) -> Vec<String> {
        let calls =
            |run: &Run| Vec::from_iter(run.shard_calls.iter().map(|&n| grouped(n))).join(" / ");
        let spread = (self.name == "hot-key" && !self.on.shard_calls.is_empty()).then(|| {
            format!("Calls to each shard: {} off, and {} on.", calls(&self.off), calls(&self.on))
        });
        let unanswered = self
            .unanswered()
            .map(|(what, [off, on])| format!("The share {what}: {off} off, and {on} on."));
        let retried = self.off.retried.as_ref().zip(self.on.retried.as_ref());
        let retried = retried.map(|(off, on)| format!("Off: {off}. On: {on}."));
        [spread, unanswered, retried, self.note.map(String::from)].into_iter().flatten().collect()
    }

    /// Which reads were watched, and the share of them that got no answer, off and on.
    pub(super) fn unanswered(&self) -> Option<(&'static str, [String; 2])> {
        let what = match self.name {
            "locked-table" => "of the other table's reads that failed during the lock",
            _ => "of reads that failed in the last fifth of the run",
        };
        let runs = [self.off.watched.as_ref()?, self.on.watched.as_ref()?];
        Some((what, runs.map(|run| format!("{:.1}%", percent(run.unanswered, run.reads)))))
    }
}

impl Watched {
    pub(super) fn new(started: Instant, reads: &[Read], part: &Range<Duration>) -> Self {
        let (mut watched, mut steps) = ((0, 0), Vec::new());
        for read in reads {
            let (at, unanswered) = (read.sent - started, u64::from(!read.verdict.is_answer()));
            let step = (at.as_millis() / STEP.as_millis()) as usize;
            steps.resize(steps.len().max(step + 1), (0, 0));
            steps[step] = (steps[step].0 + unanswered, steps[step].1 + 1);
            if part.contains(&at) {
                watched = (watched.0 + unanswered, watched.1 + 1);
            }
        }
        let unanswered_percent = steps.into_iter().map(|(some, all)| percent(some, all)).collect();
        Self { reads: watched.1, unanswered: watched.0, unanswered_percent }
    }
}

impl fmt::Display for Retried {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} tries, and ", grouped(self.tries))?;
        match self.recovered_ms {
            Some(ms) => write!(f, "no retry after {:.1} s", ms as f64 / 1e3),
            None => f.write_str("no recovery"),
        }
    }
}

impl Timeline {
    fn new(started: Instant, reads: &[Read], events: &[Event]) -> Self {
        let step =
            |at: Instant| at.saturating_duration_since(started).div_duration_f64(STEP) as usize;
        let ends =
            reads.iter().map(|read| read.sent + read.took).chain(events.last().map(|e| e.at));
        let steps = ends.max().map_or(0, step) + 1;
        let mut timeline = Self {
            step_ms: STEP.as_millis(),
            origin_queries: vec![0; steps],
            peak_concurrency: vec![0; steps],
            slowest_ms: vec![0.0; steps],
            wrong_so_far: vec![0; steps],
        };
        for (event, next) in events.iter().zip(events.iter().skip(1).chain(events.last())) {
            timeline.origin_queries[step(event.at)] += u32::from(event.query);
            for peak in &mut timeline.peak_concurrency[step(event.at)..=step(next.at)] {
                *peak = event.inside.max(*peak);
            }
        }
        for read in reads {
            let slowest = &mut timeline.slowest_ms[step(read.sent)];
            *slowest = slowest.max(millis(read.took));
            if read.verdict == Verdict::Wrong {
                timeline.wrong_so_far[step(read.sent)..].iter_mut().for_each(|wrong| *wrong += 1);
            }
        }
        timeline
    }
}

fn percent(some: u64, all: u64) -> f64 {
    100.0 * some as f64 / all.max(1) as f64
}

fn millis(span: Duration) -> f64 {
    span.as_micros() as f64 / 1e3
}

/// With a comma between thousands.
pub(super) fn grouped(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1000), number % 1000),
    }
}
