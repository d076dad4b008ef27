//! The report, as one page that needs no script and no network. All of its text is Seawall's own.

use super::figures::{Outcome, Report, Run, STEP, grouped};

const STYLE: &str =
    concat!(include_str!("../observe/dashboard/theme.css"), include_str!("page.css"));

/// A plot's size, and the room for its labels.
const WIDTH: f64 = 340.0;
const HEIGHT: f64 = 140.0;
const LEFT: f64 = 52.0;
const TOP: f64 = 8.0;
const BOTTOM: f64 = HEIGHT - 20.0;

pub(super) fn render(report: &Report) -> String {
    let drills: String = report.drills.iter().map(section).collect();
    format!(
        r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<title>Seawall drills</title>
<style>{STYLE}</style>
<main>
<h1>Seawall drills</h1>
<p class="method">Each failure was brought about twice, with its defence <b class="off">off</b> and
<b class="on">on</b>. {}</p>
{drills}</main>
</html>
"#,
        report.method
    )
}

fn section(drill: &Outcome) -> String {
    let Outcome { name, failure, off, on, .. } = drill;
    let headings = Run::COLUMNS.map(|column| format!("<th>{column}</th>")).concat();
    let rows = [("off", off), ("on", on)].map(|(state, run)| {
        let cell = |(cell, column)| format!(r#"<td data-column="{column}">{cell}</td>"#);
        let cells: String = run.cells().into_iter().zip(Run::COLUMNS).map(cell).collect();
        format!(r#"<tr><th><b class="{state}">{state}</b> {}</th>{cells}</tr>"#, run.defence)
    });
    let scaled = |counts: &[u32], by: f64| counts.iter().map(|&n| f64::from(n) * by).collect();
    let mut plots = vec![
        plot("Origin queries a second", drill, |run| {
            scaled(&run.timeline.origin_queries, STEP.as_secs_f64().recip())
        }),
        plot("In the database at once", drill, |run| scaled(&run.timeline.peak_concurrency, 1.0)),
        plot("Slowest read, ms", drill, |run| run.timeline.slowest_ms.clone()),
    ];
    if on.watched.is_some() {
        let title = match *name {
            "locked-table" => "The other table's reads that failed, %",
            _ => "Reads that failed, %",
        };
        let failed = |run: &Run| Some(run.watched.as_ref()?.unanswered_percent.clone());
        plots.insert(0, plot(title, drill, |run| failed(run).unwrap_or_default()));
    }
    match *name {
        "write-race" | "failover" => {
            plots.insert(
                0,
                plot("Wrong answers so far", drill, |run| scaled(&run.timeline.wrong_so_far, 1.0)),
            );
        }
        "hot-key" if !on.shard_calls.is_empty() => plots.insert(0, shards(drill)),
        _ => {}
    }
    let remarks: String = drill.remarks().iter().map(|it| format!("<p>{it}</p>")).collect();
    format!(
        r#"<section class="card" id="{name}">
<header><div><h2>{}</h2><p>{failure}</p></div>{}</header>
<div class="plots">{}</div>
<table><tr class="columns"><td></td>{headings}</tr>{}</table>{remarks}
</section>
"#,
        name.replace('-', " "),
        headline(drill),
        plots.concat(),
        rows.concat()
    )
}

/// The figure that the drill is about.
fn headline(drill: &Outcome) -> String {
    let (what, [off, on]) = drill.unanswered().unwrap_or_else(|| main_count(drill));
    format!(
        r#"<p class="headline"><span><b class="off">{off}</b> → <b class="on">{on}</b></span>{what}</p>"#
    )
}

fn main_count(drill: &Outcome) -> (&'static str, [String; 2]) {
    let (what, figure): (_, fn(&Run) -> u64) = match drill.name {
        "write-race" | "failover" => ("wrong answers", |run| run.wrong),
        "hot-key" if !drill.on.shard_calls.is_empty() => {
            ("calls to the busiest shard", |run| run.shard_calls.iter().copied().max().unwrap_or(0))
        }
        "penetration" | "stampede" | "hot-key" => ("origin queries", |run| run.origin_queries),
        _ => ("in the database at once", |run| run.peak_concurrency.into()),
    };
    (what, [&drill.off, &drill.on].map(|run| grouped(figure(run))))
}

fn plot(title: &str, drill: &Outcome, series: impl Fn(&Run) -> Vec<f64>) -> String {
    let lines = [("off", series(&drill.off)), ("on", series(&drill.on))];
    let steps = lines[0].1.len().max(lines[1].1.len()).max(2);
    let top = ceiling(lines.iter().flat_map(|(_, line)| line).copied().fold(0.0, f64::max));
    let x = |step: usize| LEFT + (WIDTH - LEFT - 14.0) * step as f64 / (steps - 1) as f64;
    let y = |value: f64| BOTTOM - (BOTTOM - TOP) * value / top;
    let mut marks = String::new();
    for value in [0.0, top / 2.0, top] {
        let (y, label) = (y(value), grouped(value as u64));
        marks += &format!(
            r#"<path class="grid" d="M{LEFT} {y}H{WIDTH}"/><text x="{}" y="{}" text-anchor="end">{label}</text>"#,
            LEFT - 6.0,
            y + 4.0
        );
    }
    let seconds = (0..steps).step_by((1000 / STEP.as_millis()) as usize).enumerate();
    for (second, step) in seconds.step_by(1 + steps / 160) {
        let (x, y) = (x(step), HEIGHT - 4.0);
        marks += &format!(r#"<text x="{x:.1}" y="{y}" text-anchor="middle">{second} s</text>"#);
    }
    for (state, line) in &lines {
        let point = |(step, &value)| format!("{:.1},{:.1} ", x(step), y(value));
        let (points, end): (String, _) =
            (line.iter().enumerate().map(point).collect(), x(line.len() - 1));
        marks += &format!(
            r#"<polygon class="{state}" points="{LEFT},{BOTTOM} {points}{end:.1},{BOTTOM}"/><polyline class="{state}" points="{points}"/>"#
        );
    }
    figure(title, &marks)
}

/// A bar for each shard of the store, off and then on.
fn shards(drill: &Outcome) -> String {
    let runs = [("off", &drill.off), ("on", &drill.on)];
    let calls = runs
        .iter()
        .flat_map(|(state, run)| run.shard_calls.iter().map(move |calls| (state, *calls)));
    let (count, most) =
        (calls.clone().count() as f64, calls.clone().map(|it| it.1).max().unwrap_or(0));
    let bar = |(at, (state, calls)): (usize, (&&str, u64))| {
        let (room, height) =
            (WIDTH / count, (BOTTOM - TOP - 12.0) * calls as f64 / most.max(1) as f64);
        let (middle, top) = ((at as f64 + 0.5) * room, BOTTOM - height);
        format!(
            r#"<rect class="{state}" x="{:.1}" y="{top:.1}" width="{:.1}" height="{height:.1}"/><text x="{middle:.1}" y="{:.1}" text-anchor="middle">{}</text><text x="{middle:.1}" y="{}" text-anchor="middle">{state}</text>"#,
            middle - room / 3.0,
            room / 1.5,
            top - 4.0,
            grouped(calls),
            HEIGHT - 4.0
        )
    };
    figure("Calls to each shard", &String::from_iter(calls.enumerate().map(bar)))
}

fn figure(title: &str, marks: &str) -> String {
    format!(
        r#"<figure><figcaption>{title}</figcaption><svg viewBox="0 0 {WIDTH} {HEIGHT}" role="img" aria-label="{title}">{marks}</svg></figure>"#
    )
}

/// A round number, at least `value`, whose half is whole.
fn ceiling(value: f64) -> f64 {
    let value = value.max(2.0);
    let unit = 10f64.powf(value.log10().floor());
    let mut round = [1.0, 2.0, 4.0, 6.0, 8.0, 10.0].into_iter().map(|times| times * unit);
    round.find(|round| *round >= value).unwrap_or(value)
}
