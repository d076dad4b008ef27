//! What can be told about a user's own SQL without parsing it.

use anyhow::{Result, ensure};

use super::shape::describe_many;
use super::table::{Column, key_spec};
use crate::config::CacheConfig;
use crate::key::{KeySpec, KeyType};

fn is_in_word(letter: char) -> bool {
    letter.is_alphanumeric() || letter == '_'
}

/// The column's name, if `before` is the SQL up to the parameter of `column = $1`.
pub(super) fn compared(before: &str) -> &str {
    let before = before.trim_end().strip_suffix('=').unwrap_or_default();
    let word = before.trim_end_matches(['=', ' ', '"', ']', '`']);
    word.rsplit(|letter| !is_in_word(letter)).next().unwrap_or_default()
}

/// Whether `name` stands in `sql` as a whole word, in any letter case.
pub(super) fn mentions(sql: &str, name: &str) -> bool {
    let (sql, name) = (sql.to_lowercase().replace("\"\"", "\""), name.to_lowercase());
    sql.match_indices(&name).any(|(at, _)| {
        !sql[..at].ends_with(is_in_word) && !sql[at + name.len()..].starts_with(is_in_word)
    })
}

/// Whether a parameter that comes after this text is a number of rows, as in `LIMIT 20 OFFSET $2`.
pub(super) fn is_count(before: &str) -> bool {
    let before = before.trim_end().to_ascii_lowercase();
    let first =
        before.strip_suffix(',').map(|it| it.trim_end_matches(|c: char| !c.is_alphabetic()));
    ["limit", "offset"].iter().any(|word| {
        first.unwrap_or(&before).strip_suffix(word).is_some_and(|rest| !rest.ends_with(is_in_word))
    })
}

/// The key's types. Seawall cannot make the user's comparison exact, so "text" gives way to a
/// column's own type: otherwise `007` and `7` would be two entries for one row.
pub(super) fn parameter_spec(
    config: &CacheConfig,
    columns: &[Column],
    nocase: KeyType,
) -> Result<KeySpec> {
    if columns.is_empty() {
        ensure!(
            config.keys.is_none() && config.key_type.is_empty(),
            "`load` has no parameter, so its one key is `all`; compare the key with $1, or remove \
             `keys` and `key_type`"
        );
        return Ok(KeySpec(vec![KeyType::All]));
    }
    let mut spec = key_spec(config, columns, nocase)?;
    for (kind, column) in spec.0.iter_mut().zip(columns) {
        *kind = column.key_type.filter(|_| *kind == KeyType::Text).unwrap_or(*kind);
    }
    Ok(spec)
}

pub(super) fn ensure_width(width: usize, parts: usize) -> Result<()> {
    ensure!(width == parts, "`keys` selects {width} columns, and the key has {parts}");
    Ok(())
}

/// The parts of a key, which are the query's parameters.
pub(super) fn parameters(spec: &KeySpec, key: &str) -> Result<Vec<String>, seawall::Error> {
    if spec.is_all() { Ok(Vec::new()) } else { spec.parts(key) }
}

/// The query, with its rows in the order that the config states.
pub(super) fn ordered(load: &str, config: &CacheConfig) -> String {
    let wrapped = |order| format!("SELECT * FROM ({load}\n) seawall_rows ORDER BY {order}");
    config.order_by.as_ref().map_or(load.into(), wrapped)
}

/// For people, and for the cache's identity.
pub(super) fn describe(config: &CacheConfig) -> String {
    let many = config.many.then(|| describe_many(config.order_by.as_deref()));
    format!("custom SQL{}", many.unwrap_or_default())
}

/// Whether `sql` seems to read the table: its name follows FROM, JOIN or a comma, and no dot follows it.
pub(super) fn names_table(sql: &str, table: &str) -> bool {
    let table = regex::escape(table);
    let pattern =
        format!(r#"(?i)(\bfrom|join|,)[\s(]*([`"]?\w+[`"]?\.)?[`"]?{table}[`"]?([\s,)]|$)"#);
    let after_from = sql.to_ascii_lowercase().find("from").map_or("", |at| &sql[at..]);
    regex::Regex::new(&pattern).is_ok_and(|pattern| pattern.is_match(after_from))
}

/// The name that the query compares with a part of the key, as in `p.id = $1`, if that may be a column
/// of `table`.
pub(super) fn compared_in<'a>(sql: &'a str, part: usize, table: &str) -> Option<&'a str> {
    let pattern = format!(r#"(?:(\w+)[`"]?\.)?[`"]?(\w+)[`"]?\s*=\s*(?:\${}\b|\?)"#, part + 1);
    let table = table.rsplit('.').next()?;
    let is_alias = |name: &str| {
        let pattern = format!(r#"(?i)\b{}[`"]?\s+(as\s+)?{name}\b"#, regex::escape(table));
        name.eq_ignore_ascii_case(table)
            || regex::Regex::new(&pattern).is_ok_and(|pattern| pattern.is_match(sql))
    };
    let pattern = regex::Regex::new(&pattern).ok()?;
    let mut found = pattern.captures_iter(sql);
    Some(found.find(|it| it.get(1).is_none_or(|name| is_alias(name.as_str())))?.get(2)?.as_str())
}

#[cfg(test)]
mod tests {
    use super::*;

    const PAGE: &str = "SELECT p.*, reviews FROM shop.products AS p, `users` JOIN categories c \
                        ON c.id = p.category_id WHERE p.slug = $1 AND users.id=$2";

    #[test]
    fn tables_are_told_from_columns() {
        let named =
            ["products", "users", "categories", "reviews", "p"].map(|it| names_table(PAGE, it));
        assert_eq!(named, [true, true, true, false, false]);
    }

    #[test]
    fn a_parameter_is_traced_to_its_table() {
        assert_eq!(compared_in(PAGE, 0, "shop.products"), Some("slug"));
        assert_eq!(compared_in(PAGE, 0, "categories"), None);
        assert_eq!(compared_in(PAGE, 1, "users"), Some("id"));
    }
}
