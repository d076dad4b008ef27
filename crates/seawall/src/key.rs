//! Keys, and the one spelling of each that the tiers, the lease, the filter and the feed see.

use std::borrow::Cow;
use std::hash::Hash;
use std::sync::Arc;

use crate::{Error, MAX_KEY_BYTES};

/// A type that can name a row: an integer, a `String`, a [`CaseBlind`], a UUID (with the `uuid`
/// feature), or a tuple of up to four of these.
///
/// Two keys must be equal exactly when the origin takes them for the same row. To use a newtype,
/// hand the three methods on to the type inside.
pub trait Key: Clone + Eq + Hash + Send + Sync + 'static {
    /// The key's one spelling. [`parse`](Self::parse) must turn it back into an equal key.
    fn canonical(&self) -> Cow<'_, str>;

    /// Reads a key from any of its spellings, such as `7`, `007` or `+7`.
    fn parse(text: &str) -> Result<Self, Error>;

    /// Names the way that keys are spelled. Nodes that share a cache must agree on it.
    fn kind() -> String;
}

/// A key's canonical spelling.
pub(crate) type Name = Arc<str>;

/// A key that has passed the door.
#[derive(Clone)]
pub(crate) struct Named<K> {
    pub(crate) key: K,
    pub(crate) name: Name,
}

impl<K: Key> Named<K> {
    pub(crate) fn new(key: K) -> Result<Self, Error> {
        let name = Name::from(key.canonical());
        if name.len() > MAX_KEY_BYTES {
            let length = name.len();
            return Err(Error::bad_key(format!(
                "the key is {length} bytes long, and the limit is {MAX_KEY_BYTES}"
            )));
        }
        // The feed names keys by their spelling, so one that does not read back could never be
        // invalidated from another node.
        if K::parse(&name)? != key {
            return Err(Error::bad_key(format!("`Key::parse` does not read {name:?} back")));
        }
        Ok(Self { key, name })
    }
}

macro_rules! integer_keys {
    ($($int:ty)*) => {$(
        impl Key for $int {
            fn canonical(&self) -> Cow<'_, str> {
                self.to_string().into()
            }

            fn parse(text: &str) -> Result<Self, Error> {
                text.trim_ascii().parse().map_err(|_| {
                    let (min, max) = (Self::MIN, Self::MAX);
                    Error::bad_key(format!("{text:?} is not an integer from {min} to {max}"))
                })
            }

            fn kind() -> String {
                "int".into()
            }
        }
    )*};
}

integer_keys!(i8 i16 i32 i64 i128 isize u8 u16 u32 u64 u128 usize);

impl Key for String {
    fn canonical(&self) -> Cow<'_, str> {
        self.into()
    }

    fn parse(text: &str) -> Result<Self, Error> {
        Ok(text.into())
    }

    fn kind() -> String {
        "text".into()
    }
}

#[cfg(feature = "uuid")]
impl Key for uuid::Uuid {
    fn canonical(&self) -> Cow<'_, str> {
        self.to_string().into()
    }

    fn parse(text: &str) -> Result<Self, Error> {
        Self::try_parse(text).map_err(|_| Error::bad_key(format!("{text:?} is not a UUID")))
    }

    fn kind() -> String {
        "uuid".into()
    }
}

/// Text for an origin that ignores letter case. It is held in lower case.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct CaseBlind(String);

impl CaseBlind {
    /// Folds `text` to lower case.
    pub fn new(text: &str) -> Self {
        Self(text.to_lowercase())
    }

    /// The folded text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl Key for CaseBlind {
    fn canonical(&self) -> Cow<'_, str> {
        self.as_str().into()
    }

    fn parse(text: &str) -> Result<Self, Error> {
        Ok(Self::new(text))
    }

    fn kind() -> String {
        "text-nocase".into()
    }
}

/// A key whose number of parts is known only at run time, spelled as a tuple is: the parts joined
/// by commas, with `\,` and `\\` inside a part.
impl<K: Key> Key for Vec<K> {
    fn canonical(&self) -> Cow<'_, str> {
        join(self.iter().map(K::canonical)).into()
    }

    fn parse(text: &str) -> Result<Self, Error> {
        split(text)?.iter().map(|part| K::parse(part)).collect()
    }

    fn kind() -> String {
        format!("{},...", K::kind())
    }
}

macro_rules! tuple_key {
    ($count:literal: $($part:ident $index:tt),*) => {
        impl<$($part: Key),*> Key for ($($part,)*) {
            fn canonical(&self) -> Cow<'_, str> {
                join([$(self.$index.canonical()),*]).into()
            }

            fn parse(text: &str) -> Result<Self, Error> {
                let parts: [String; $count] = split(text)?.try_into().map_err(|_| {
                    Error::bad_key(format!("{text:?} must have {} parts, joined by commas", $count))
                })?;
                Ok(($($part::parse(&parts[$index])?,)*))
            }

            fn kind() -> String {
                [$($part::kind()),*].join(",")
            }
        }
    };
}

tuple_key!(2: A 0, B 1);
tuple_key!(3: A 0, B 1, C 2);
tuple_key!(4: A 0, B 1, C 2, D 3);

fn join<'a>(parts: impl IntoIterator<Item = Cow<'a, str>>) -> String {
    let escaped = parts.into_iter().map(|part| part.replace('\\', r"\\").replace(',', r"\,"));
    escaped.collect::<Vec<_>>().join(",")
}

fn split(text: &str) -> Result<Vec<String>, Error> {
    let (mut parts, mut part) = (Vec::new(), String::new());
    let mut chars = text.chars();
    while let Some(next) = chars.next() {
        match next {
            ',' => parts.push(std::mem::take(&mut part)),
            '\\' => {
                part.push(chars.next().filter(|c| matches!(c, ',' | '\\')).ok_or_else(|| {
                    Error::bad_key(r"in a key of several parts, write a backslash as \\")
                })?)
            }
            other => part.push(other),
        }
    }
    parts.push(part);
    Ok(parts)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn spellings_of_one_key_meet() {
        for text in ["7", "007", "+7", " 7"] {
            assert_eq!(i64::parse(text).unwrap().canonical(), "7");
        }
        assert_eq!(CaseBlind::new("ÅSA"), CaseBlind::new("åsa"));
        assert_eq!(<(u8, String)>::parse(r"01,a\,b").unwrap(), (1, "a,b".into()));
    }

    #[test]
    fn malformed_keys_are_refused() {
        assert!(i64::parse("7abc").is_err());
        assert!(<(u8, u8)>::parse("1").is_err());
        assert!(<(u8, String)>::parse(r"1,a\b").is_err());
        assert!(Named::new("x".repeat(MAX_KEY_BYTES + 1)).is_err());
        assert!(Named::new(Vec::<u8>::new()).is_err());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn every_tuple_reads_back(a in r"[a,\\é]{0,6}", b: i64, c in r"[a,\\]{0,6}") {
            let key = (a, b, c);
            prop_assert_eq!(<(String, i64, String)>::parse(&key.canonical()).unwrap(), key);
        }
    }
}
