//! The door: turns any spelling of a key into the one that its cache uses.

use std::borrow::Cow;
use std::fmt;

use seawall::{Error, Key, MAX_KEY_BYTES};
use serde::Deserialize;

use crate::collation::Collation;

/// How one part of a key is spelled. It follows what the origin takes to be equal.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum KeyType {
    Int,
    Uuid,
    Text,
    TextNocase,
    /// Only A to Z are folded, as by SQLite's `NOCASE`.
    #[serde(skip)]
    TextAsciiNocase,
    /// Trailing spaces do not count, as in `char(n)`.
    #[serde(skip)]
    TextPadded,
    #[serde(skip)]
    Date,
    /// An integer that may be too large for `Int`.
    #[serde(skip)]
    Unsigned,
    /// Text that is equal whenever the database's collation says so.
    #[serde(skip)]
    Collated(&'static Collation),
}

impl KeyType {
    pub(crate) fn canonical(self, text: &str) -> Result<Cow<'_, str>, Error> {
        Ok(match self {
            Self::Int => match i64::parse(text)? {
                _ if is_plain_number(text) => text.into(),
                number => number.to_string().into(),
            },
            Self::Unsigned => match u64::parse(text)? {
                _ if is_plain_number(text) => text.into(),
                number => number.to_string().into(),
            },
            Self::Collated(collation) => collation.fold(text).into(),
            Self::Uuid => uuid::Uuid::parse(text)?.to_string().into(),
            Self::Date if !is_date(text) => {
                return Err(Error::bad_key(format!("{text:?} is not a date as YYYY-MM-DD")));
            }
            Self::Text | Self::Date => text.into(),
            // Letter by letter, as databases do: a final sigma is not special to them.
            Self::TextNocase => text.chars().filter_map(|c| c.to_lowercase().next()).collect(),
            Self::TextAsciiNocase => text.to_ascii_lowercase().into(),
            Self::TextPadded => text.trim_end_matches(' ').into(),
        })
    }

    /// Which spellings are one key, for people.
    fn rule(self) -> Cow<'static, str> {
        match self {
            Self::Int | Self::Unsigned => "by value".into(),
            Self::Uuid => "ignores case and hyphens".into(),
            Self::Text => "exact".into(),
            Self::TextNocase => "ignores case".into(),
            Self::TextAsciiNocase => "ignores the case of A to Z".into(),
            Self::TextPadded => "ignores trailing spaces".into(),
            Self::Date => "as YYYY-MM-DD".into(),
            Self::Collated(own) => format!("{} ignores {}", own.name, own.ignores()).into(),
        }
    }
}

impl fmt::Display for KeyType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Int => "int",
            Self::Uuid => "uuid",
            Self::Text => "text",
            Self::TextNocase => "text-nocase",
            Self::TextAsciiNocase => "text-nocase-ascii",
            Self::TextPadded => "text-padded",
            Self::Date => "date",
            Self::Unsigned => "uint",
            Self::Collated(collation) => return write!(f, "text-{}", collation.name),
        })
    }
}

fn is_plain_number(text: &str) -> bool {
    !text.starts_with('0') && text.bytes().all(|byte| byte.is_ascii_digit())
}

fn is_date(text: &str) -> bool {
    let field = |range| {
        let digits = text.get(range).filter(|s: &&str| s.bytes().all(|b| b.is_ascii_digit()))?;
        digits.parse::<u32>().ok()
    };
    let (Some(year), Some(month), Some(day)) = (field(0..4), field(5..7), field(8..10)) else {
        return false;
    };
    let leap = year % 4 == 0 && (year % 100 != 0 || year % 400 == 0);
    let days = match month {
        2 => 28 + u32::from(leap),
        4 | 6 | 9 | 11 => 30,
        _ => 31,
    };
    let in_range = year > 0 && (1..=12).contains(&month) && (1..=days).contains(&day);
    in_range && text.len() == 10 && &text[4..5] == "-" && &text[7..8] == "-"
}

/// The types of a key's parts.
#[derive(Debug, Clone)]
pub(crate) struct KeySpec(pub(crate) Vec<KeyType>);

impl KeySpec {
    pub(crate) fn canonical<'a>(&self, text: &'a str) -> Result<Cow<'a, str>, Error> {
        if text.len() > MAX_KEY_BYTES || text.contains('\0') {
            let rule = format!("a key has at most {MAX_KEY_BYTES} bytes, and no NUL");
            return Err(Error::bad_key(rule));
        }
        match &self.0[..] {
            [only] => only.canonical(text),
            _ => self.join(&self.parts(text)?).map(Cow::Owned),
        }
    }

    /// The canonical key with these parts.
    pub(crate) fn join(&self, parts: &[impl AsRef<str>]) -> Result<String, Error> {
        if parts.len() != self.0.len() {
            let (count, given) = (self.0.len(), parts.len());
            let rule = format!(
                "the key must have {count} parts ({self}), joined by commas, and has {given}"
            );
            return Err(Error::bad_key(rule));
        }
        if let ([kind], [part]) = (&self.0[..], parts) {
            return Ok(kind.canonical(part.as_ref())?.into_owned());
        }
        let parts = self.0.iter().zip(parts).map(|(kind, part)| kind.canonical(part.as_ref()));
        let parts: Vec<String> =
            parts.map(|part| part.map(Cow::into_owned)).collect::<Result<_, _>>()?;
        Ok(parts.canonical().into_owned())
    }

    /// The rule of each part, for people.
    pub(crate) fn rules(&self) -> String {
        self.0.iter().map(|kind| kind.rule()).collect::<Vec<_>>().join("; ")
    }

    pub(crate) fn parts(&self, key: &str) -> Result<Vec<String>, Error> {
        if self.0.len() == 1 { Ok(vec![key.into()]) } else { Vec::parse(key) }
    }
}

impl fmt::Display for KeySpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.iter().map(KeyType::to_string).collect::<Vec<_>>().join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::KeyType::*;
    use super::*;

    #[test]
    fn each_part_takes_its_own_spelling() {
        let spec = KeySpec(vec![Int, TextAsciiNocase, TextPadded, TextNocase]);
        assert_eq!(spec.canonical(r"+07,É\,A,b  ,ΟΔΟΣ").unwrap(), r"7,É\,a,b,οδοσ");
        assert_eq!(KeySpec(vec![Text]).canonical(r"a,b\c").unwrap(), r"a,b\c");
        assert_eq!(Int.canonical("-0").unwrap(), "0");
        assert!(spec.canonical("7,a").unwrap_err().to_string().contains("4 parts"));
    }

    #[test]
    fn only_real_dates_pass() {
        assert!(is_date("2024-02-29"));
        for wrong in ["2023-02-29", "2024-1-05", "0000-01-01", "2024-13-01", "2024-01-011", "é"] {
            assert!(!is_date(wrong), "{wrong}");
        }
    }
}
