//! The report, for a terminal.

use super::figures::{Report, Run};

const WIDTH: usize = 100;

pub(super) fn render(report: &Report) -> String {
    let line = |head: &str, cells: [String; 9]| {
        format!("{head:<35}{}\n", cells.map(|cell| format!("{cell:>8}")).concat())
    };
    let mut text = line("", Run::COLUMNS.map(String::from));
    for drill in &report.drills {
        text += &format!("\n{}: {}\n", drill.name, drill.failure);
        for (state, run) in [("off", &drill.off), ("on", &drill.on)] {
            text += &line(&format!("  {state:<4} {}", run.defence), run.cells());
        }
        text.extend(drill.remarks().iter().map(|remark| format!("  {remark}\n")));
    }
    text + "\n" + &wrap(&report.method)
}

fn wrap(prose: &str) -> String {
    let mut lines: Vec<String> = Vec::new();
    for word in prose.split(' ') {
        match lines.last_mut().filter(|line| line.len() + word.len() < WIDTH) {
            Some(line) => line.extend([" ", word]),
            None => lines.push(word.into()),
        }
    }
    lines.join("\n") + "\n"
}
