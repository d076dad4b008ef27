//! Which spellings a database takes for the same text, as learned from the database itself.
//!
//! Lower-casing is not enough: most of MySQL's collations also ignore accents, each in its own way.

use std::collections::{BTreeMap, HashMap};
use std::ops::Deref;

use parking_lot::Mutex;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::digest::short_hash;

/// Each collation that this process has met, by a hash of it. They are few, and are never freed.
static KNOWN: Mutex<BTreeMap<String, Known>> = Mutex::new(BTreeMap::new());

/// Maps every spelling of a text to one that the database takes to be equal.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Collation {
    pub(crate) name: String,
    /// Only the characters that do not stand for themselves.
    #[serde(serialize_with = "in_order")]
    folds: HashMap<char, String>,
    /// Trailing spaces do not count.
    padded: bool,
}

/// A collation with its hash, which is all of it that is serialized.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Known(&'static (String, Collation));

fn in_order<S: Serializer>(folds: &HashMap<char, String>, out: S) -> Result<S::Ok, S::Error> {
    BTreeMap::from_iter(folds).serialize(out)
}

impl Known {
    pub(crate) fn new(collation: Collation) -> Self {
        let hash = short_hash(&serde_json::to_string(&collation).unwrap_or_default());
        let mut known = KNOWN.lock();
        *known.entry(hash.clone()).or_insert_with(|| Self(Box::leak(Box::new((hash, collation)))))
    }

    /// Those that some JSON refers to. Whoever reads it must know them first.
    pub(crate) fn named_in(json: &str) -> Vec<&'static Collation> {
        let known = KNOWN.lock();
        known.iter().filter(|(hash, _)| json.contains(*hash)).map(|(_, it)| &it.0.1).collect()
    }
}

impl Deref for Known {
    type Target = Collation;

    fn deref(&self) -> &Collation {
        &self.0.1
    }
}

impl PartialEq for Known {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for Known {}

impl Serialize for Known {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        self.0.0.serialize(out)
    }
}

impl<'de> Deserialize<'de> for Known {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let known = KNOWN.lock().get(&String::deserialize(from)?).copied();
        known.ok_or_else(|| serde::de::Error::custom("the collation is not known"))
    }
}

impl Collation {
    /// Characters of one weight are equal, and one with no weight is ignored.
    pub(crate) fn from_weights(name: &str, padded: bool, weights: &[(char, Vec<u8>)]) -> Self {
        let mut preferred: Vec<_> = weights.iter().collect();
        preferred.sort_by_key(|(letter, _)| (!letter.is_lowercase(), *letter));
        let mut chosen = HashMap::<&[u8], char>::new();
        for (letter, weight) in preferred {
            chosen.entry(weight).or_insert(*letter);
        }
        // One letter may weigh as much as several, as ß does as ss.
        let spelled_out = |weight: &[u8]| -> Option<String> {
            weight.chunks(2).map(|unit| chosen.get(unit).copied().filter(char::is_ascii)).collect()
        };
        let folds = weights.iter().filter_map(|(letter, weight)| {
            let folded = spelled_out(weight).unwrap_or_else(|| chosen[&weight[..]].into());
            folded.chars().ne([*letter]).then_some((*letter, folded))
        });
        Self { name: name.into(), folds: folds.collect(), padded }
    }

    /// Each letter stands for the text that goes with it.
    pub(crate) fn from_folds(name: &str, folds: impl Iterator<Item = (char, String)>) -> Self {
        let folds = folds.filter(|(letter, folded)| folded.chars().ne([*letter]));
        Self { name: name.into(), folds: folds.collect(), padded: false }
    }

    pub(crate) fn fold(&self, text: &str) -> String {
        let mut folded = String::with_capacity(text.len());
        for letter in text.chars() {
            match self.folds.get(&letter) {
                Some(other) => folded.push_str(other),
                None => folded.push(letter),
            }
        }
        if self.padded {
            folded.truncate(folded.trim_end_matches(' ').len());
        }
        folded
    }

    /// What does not count, for people.
    pub(crate) fn ignores(&self) -> String {
        let same = |a, b| self.fold(a) == self.fold(b);
        let all = [
            (same("a", "A"), "case"),
            (same("e", "é"), "accents"),
            (self.padded, "trailing spaces"),
        ];
        let ignored: Vec<_> =
            all.iter().filter(|(holds, _)| *holds).map(|(_, what)| *what).collect();
        match &ignored[..] {
            [] => "nothing".into(),
            [only] => (*only).into(),
            [most @ .., last] => format!("{} and {last}", most.join(", ")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_weights_meet_in_one_spelling_that_folds_to_itself() {
        let weights: [(char, &[u8]); 7] = [
            ('S', &[0, 1]),
            ('s', &[0, 1]),
            ('ß', &[0, 1, 0, 1]),
            ('Ж', &[0, 2]),
            ('ж', &[0, 2]),
            ('\u{301}', &[]),
            (' ', &[0, 3]),
        ];
        let collation = Collation::from_weights("x", true, &weights.map(|(c, w)| (c, w.to_vec())));
        assert_eq!(collation.fold(" Sß\u{301}Ж😀  "), " sssж😀");
        assert_eq!(collation.fold(" sssж😀"), " sssж😀");
    }
}
