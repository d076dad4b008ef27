//! The cure for a misspelled name.

/// Ends a sentence about `wrong` with the nearest of `known`, or else with a list of them.
pub(crate) fn nearest<'a>(wrong: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    const LISTED: usize = 20;
    let known: Vec<&str> = known.into_iter().collect();
    let wrong: String = wrong.chars().take(128).flat_map(char::to_lowercase).collect();
    let scored =
        known.iter().map(|name| (strsim::jaro_winkler(&wrong, &name.to_lowercase()), name));
    match scored.max_by(|a, b| a.0.total_cmp(&b.0)) {
        None => "there are none".into(),
        Some((score, name)) if score > 0.7 => format!("did you mean {name:?}?"),
        Some(_) if known.len() > LISTED => {
            format!("choose from {}, ...", known[..LISTED].join(", "))
        }
        Some(_) => format!("choose from {}", known.join(", ")),
    }
}
