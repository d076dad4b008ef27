//! The door: turns any spelling of a key into the one that its cache uses.

use std::borrow::Cow;
use std::fmt;

use seawall::{Error, Key, MAX_KEY_BYTES};
use serde::{Deserialize, Serialize};

use crate::collation::Known;

/// How one part of a key is spelled. It follows what the origin takes to be equal. The variants'
/// names are stored in a cache's description.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum KeyType {
    Int,
    Uuid,
    Text,
    TextNocase,
    /// Only A to Z are folded, as by SQLite's `NOCASE`.
    TextAsciiNocase,
    /// Trailing spaces do not count, as in `char(n)`.
    TextPadded,
    /// Any date that PostgreSQL holds, such as `infinity`.
    Date,
    /// Any date that MySQL holds, such as `0000-00-00`.
    MysqlDate,
    /// An integer of any number of digits.
    WideInt,
    /// In SQLite, a column of integers may hold anything else too.
    IntOrText,
    /// So may a column of UUIDs.
    UuidOrText,
    /// An integer that may be too large for `Int`.
    Unsigned,
    /// Text that is equal whenever the database's collation says so.
    Collated(Known),
    /// A query with no parameter has the one key [`ALL`].
    All,
}

pub(crate) const ALL: &str = "all";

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
            Self::WideInt => wide_integer(text)?,
            Self::IntOrText => number_or_text(text),
            Self::UuidOrText => Self::Uuid.canonical(text).unwrap_or(text.into()),
            Self::Date if is_postgres_date(text) => text.into(),
            Self::MysqlDate if is_mysql_date(text) => text.into(),
            Self::Date | Self::MysqlDate => {
                return Err(Error::bad_key(format!("{text:?} is not a date as YYYY-MM-DD")));
            }
            Self::All if text == ALL => text.into(),
            Self::All => {
                return Err(Error::bad_key(
                    "this cache's query has no parameter; its one key is `all`",
                ));
            }
            Self::Text => text.into(),
            // Letter by letter, as databases do: a final sigma is not special to them.
            Self::TextNocase => text.chars().filter_map(|c| c.to_lowercase().next()).collect(),
            Self::TextAsciiNocase => text.to_ascii_lowercase().into(),
            Self::TextPadded => text.trim_end_matches(' ').into(),
        })
    }

    /// The type that the column was declared with, without what else SQLite lets it hold.
    pub(crate) fn declared(self) -> Self {
        match self {
            Self::IntOrText => Self::Int,
            Self::UuidOrText => Self::Uuid,
            other => other,
        }
    }

    pub(crate) fn is_integer(self) -> bool {
        matches!(self.declared(), Self::Int | Self::Unsigned | Self::WideInt)
    }

    pub(crate) fn is_text(self) -> bool {
        !self.is_integer() && !matches!(self.declared(), Self::Uuid | Self::Date | Self::MysqlDate)
    }

    /// Which spellings are one key, for people.
    fn rule(self) -> Cow<'static, str> {
        match self {
            Self::Int | Self::Unsigned | Self::WideInt => "by value".into(),
            Self::IntOrText => "by value, or other text exactly".into(),
            Self::Uuid => "ignores case and hyphens".into(),
            Self::UuidOrText => "ignores case and hyphens, or other text exactly".into(),
            Self::Text => "exact".into(),
            Self::All => "its one key is `all`".into(),
            Self::TextNocase => "ignores case".into(),
            Self::TextAsciiNocase => "ignores the case of A to Z".into(),
            Self::TextPadded => "ignores trailing spaces".into(),
            Self::Date | Self::MysqlDate => "as YYYY-MM-DD".into(),
            Self::Collated(own) => format!("{} ignores {}", own.name, own.ignores()).into(),
        }
    }
}

/// These names are part of a cache's stored identity, so a type that is widened keeps its name.
impl fmt::Display for KeyType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Int | Self::WideInt | Self::IntOrText => "int",
            Self::Uuid | Self::UuidOrText => "uuid",
            Self::Text => "text",
            Self::TextNocase => "text-nocase",
            Self::TextAsciiNocase => "text-nocase-ascii",
            Self::TextPadded => "text-padded",
            Self::Date | Self::MysqlDate => "date",
            Self::Unsigned => "uint",
            Self::All => ALL,
            Self::Collated(collation) => return write!(f, "text-{}", collation.name),
        })
    }
}

#[inline(always)]
fn is_plain_number(text: &str) -> bool {
    !text.starts_with('0') && text.bytes().all(|byte| byte.is_ascii_digit())
}

fn wide_integer(text: &str) -> Result<Cow<'_, str>, Error> {
    let signed = text.trim_ascii();
    let digits = signed.strip_prefix(['+', '-']).unwrap_or(signed);
    if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return Err(Error::bad_key(format!("{text:?} is not an integer")));
    }
    Ok(match digits.trim_start_matches('0') {
        "" => "0".into(),
        digits if signed.starts_with('-') => format!("-{digits}").into(),
        digits => digits.into(),
    })
}

/// SQLite stores and compares whatever reads as a number as that number, so `7.0` is 7.
fn number_or_text(text: &str) -> Cow<'_, str> {
    let bare = text.trim_ascii();
    match bare.parse::<i64>() {
        Ok(_) if is_plain_number(text) => text.into(),
        Ok(integer) => integer.to_string().into(),
        Err(_) => match bare.parse::<f64>() {
            // Adding zero drops the sign of -0.
            Ok(real) if real.is_finite() && real.fract() == 0.0 => {
                format!("{:.0}", real + 0.0).into()
            }
            Ok(real) if real.is_finite() => real.to_string().into(),
            _ => text.into(),
        },
    }
}

/// The year, month and day of `YYYY-MM-DD`. A year past 9999 has more digits.
fn date_fields(text: &str) -> Option<[u32; 3]> {
    let mut fields = text.split('-');
    let mut field = |width: usize| {
        let digits = fields.next().filter(|it| it.bytes().all(|byte| byte.is_ascii_digit()))?;
        let longer = width == 4 && digits.len() > 4 && !digits.starts_with('0');
        digits.parse().ok().filter(|_| digits.len() == width || longer)
    };
    let date = [field(4)?, field(2)?, field(2)?];
    fields.next().is_none().then_some(date)
}

fn is_in_calendar(year: u32, month: u32, day: u32) -> bool {
    let leap = year.is_multiple_of(4) && (!year.is_multiple_of(100) || year.is_multiple_of(400));
    let days = match month {
        2 => 28 + u32::from(leap),
        4 | 6 | 9 | 11 => 30,
        _ => 31,
    };
    (1..=12).contains(&month) && (1..=days).contains(&day)
}

fn is_postgres_date(text: &str) -> bool {
    let ancient = text.strip_suffix(" BC");
    match (date_fields(ancient.unwrap_or(text)), ancient) {
        (Some([year @ 1..=5_874_897, month, day]), None) => is_in_calendar(year, month, day),
        // There is no year 0, so 1 BC is the leap year.
        (Some([year @ 1..=4713, month, day]), Some(_)) => is_in_calendar(year - 1, month, day),
        _ => matches!(text, "infinity" | "-infinity"),
    }
}

fn is_mysql_date(text: &str) -> bool {
    match date_fields(text) {
        Some([..=9999, 0, ..=31] | [..=9999, ..=12, 0]) => true,
        Some([year @ ..=9999, month, day]) => is_in_calendar(year, month, day),
        _ => false,
    }
}

/// The types of a key's parts.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct KeySpec(pub(crate) Vec<KeyType>);

impl KeySpec {
    /// The commonest key, a plain number that fits any integer type, is known without being parsed.
    #[inline(always)]
    pub(crate) fn canonical<'a>(&self, text: &'a str) -> Result<Cow<'a, str>, Error> {
        use KeyType::{Int, IntOrText, Unsigned, WideInt};
        match self.0[..] {
            [Int | Unsigned | WideInt | IntOrText]
                if (1..=18).contains(&text.len()) && is_plain_number(text) =>
            {
                Ok(text.into())
            }
            _ => self.parsed(text),
        }
    }

    fn parsed<'a>(&self, text: &'a str) -> Result<Cow<'a, str>, Error> {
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

    pub(crate) fn is_all(&self) -> bool {
        self.0 == [KeyType::All]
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
    fn a_number_is_spelled_alike_whether_or_not_it_is_parsed() {
        let long = [18, 19, 20].map(|digits| "9".repeat(digits));
        for kind in [Int, Unsigned, WideInt, IntOrText] {
            let spec = KeySpec(vec![kind]);
            for text in ["", "0", "7", "07", "-7", "7 ", "7a"]
                .into_iter()
                .chain(long.each_ref().map(String::as_str))
            {
                assert_eq!(spec.canonical(text).ok(), spec.parsed(text).ok(), "{kind:?} {text:?}");
            }
        }
    }

    #[test]
    fn only_real_dates_pass() {
        for right in ["2024-02-29", "infinity", "12024-01-01", "0001-02-29 BC"] {
            assert!(Date.canonical(right).is_ok(), "{right}");
        }
        for wrong in ["2023-02-29", "2024-1-05", "0000-01-01", "2024-13-01", "2024-01-011", "é"] {
            assert!(Date.canonical(wrong).is_err(), "{wrong}");
        }
        for (text, held) in [("0000-00-00", true), ("2024-02-00", true), ("2023-02-29", false)] {
            assert_eq!(MysqlDate.canonical(text).is_ok(), held, "{text}");
        }
    }

    #[test]
    fn a_number_has_one_spelling_whatever_its_size() {
        let wide = "123456789012345678901234567890";
        assert_eq!(WideInt.canonical(&format!("+00{wide}")).unwrap(), wide);
        assert_eq!(WideInt.canonical("-00").unwrap(), "0");
        assert!(WideInt.canonical("-").is_err() && WideInt.canonical("1.0").is_err());
        for (text, spelled) in [
            ("007", "7"),
            ("7.0", "7"),
            ("-0.0", "0"),
            ("7.50", "7.5"),
            ("A7", "A7"),
            ("inf", "inf"),
        ] {
            assert_eq!(IntOrText.canonical(text).unwrap(), spelled);
            assert_eq!(IntOrText.canonical(spelled).unwrap(), spelled);
        }
    }
}
