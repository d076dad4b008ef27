//! Asks the server what a collation takes to be equal.

use anyhow::{Context, Result};

use super::json::{printed, text};
use super::pool::Pool;
use crate::collation::{Collation, Known};
use crate::key::KeyType;

/// The collations that compare letter by letter. Those of a language may weigh two letters as
/// one, as Czech does "ch", and then folding each letter would lose rows.
const PLAIN: [&str; 9] = [
    "general_ci",
    "general_mysql500_ci",
    "swedish_ci",
    "unicode_ci",
    "unicode_520_ci",
    "0900_ai_ci",
    "0900_as_ci",
    "uca1400_ai_ci",
    "uca1400_as_ci",
];

/// The key type for text of this collation. Where Seawall cannot fold, only the exact text matches.
pub(super) async fn key_type(pool: &Pool, name: &str) -> Result<KeyType> {
    if let Some(known) = pool.collations.lock().get(name) {
        return Ok(*known);
    }
    let kind = learn(pool, name).await.with_context(|| format!("cannot read collation {name}"))?;
    pool.collations.lock().insert(name.into(), kind);
    Ok(kind)
}

async fn learn(pool: &Pool, name: &str) -> Result<KeyType> {
    let (set, rules) = name.split_once('_').unwrap_or((name, ""));
    let rules = rules.replace("nopad_", "");
    let binary = rules.ends_with("bin");
    if !binary && !PLAIN.contains(&&*rules) {
        return Ok(KeyType::Text);
    }
    let own = |sql: &str| format!("CONVERT({sql} USING {set}) COLLATE {name}");
    let padding = pool.inspect(&format!("SELECT {} = {}", own("'a'"), own("'a '"))).await?;
    let padded = padding.first().is_some_and(|row| text(row, 0) == "1");
    if binary {
        return Ok(if padded { KeyType::TextPadded } else { KeyType::Text });
    }
    // Every letter with a case or an accent, but for a few rare scripts, lies in these ranges.
    let digits = (0..16).map(|n| format!("SELECT {n} n")).collect::<Vec<_>>().join(" UNION ALL ");
    let letter = "CONVERT(CHAR(n USING utf32) USING utf8mb4)";
    let sql = format!(
        "WITH d AS ({digits}), \
         codes AS (SELECT a.n * 4096 + b.n * 256 + c.n * 16 + e.n n FROM d a, d b, d c, d e \
                   WHERE a.n < 4 OR a.n = 15), \
         letters AS (SELECT {letter} letter FROM codes \
                     WHERE n BETWEEN 1 AND 0x33FF OR n BETWEEN 0xFB00 AND 0xFFEF) \
         SELECT letter, WEIGHT_STRING({0}) FROM letters WHERE HEX(CONVERT({0} USING utf8mb4)) = HEX(letter)",
        own("letter")
    );
    // These weigh a letter and the mark after it as one, so a mark cannot just be dropped.
    let marks_count = rules.starts_with("uca1400");
    let rows = pool.inspect(&sql).await?;
    let weights = rows.iter().filter_map(|row| {
        let (letter, weight) = (text(row, 0).chars().next()?, printed(row, 1)?);
        let ignored = weight.iter().all(|byte| *byte == 0);
        match ignored {
            true if marks_count || letter == ' ' => None,
            true => Some((letter, Vec::new())),
            false => Some((letter, weight.to_vec())),
        }
    });
    let collation = Collation::from_weights(name, padded, &weights.collect::<Vec<_>>());
    Ok(KeyType::Collated(Known::new(collation)))
}
