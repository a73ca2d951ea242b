//! Shared strings. Thousands of Nodes repeat the same label keys and values, so each is kept once.

use std::borrow::Borrow;
use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::ops::Deref;
use std::sync::LazyLock;

use arcstr::ArcStr;
use parking_lot::Mutex;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// An immutable string that is cheap to clone, and half the size of an `Arc<str>`.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Text(ArcStr);

static POOL: LazyLock<Mutex<HashSet<ArcStr>>> = LazyLock::new(Mutex::default);

impl From<&str> for Text {
    fn from(text: &str) -> Self {
        let mut pool = POOL.lock();
        if let Some(shared) = pool.get(text) {
            return Self(shared.clone());
        }
        if pool.len() == pool.capacity() {
            // Sweep instead of growing. The reserve keeps sweeps a constant share of the inserts.
            pool.retain(|text| ArcStr::strong_count(text) > Some(1));
            let live = pool.len();
            pool.reserve(live / 4 + 64);
        }
        let shared = ArcStr::from(text);
        pool.insert(shared.clone());
        Self(shared)
    }
}

impl Deref for Text {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl Borrow<str> for Text {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl PartialEq<&str> for Text {
    fn eq(&self, other: &&str) -> bool {
        *self.0 == **other
    }
}

impl fmt::Display for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Debug for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Serialize for Text {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self)
    }
}

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor;

        impl de::Visitor<'_> for Visitor {
            type Value = Text;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a string")
            }

            fn visit_str<E>(self, text: &str) -> Result<Text, E> {
                Ok(text.into())
            }
        }

        deserializer.deserialize_str(Visitor)
    }
}

/// A small immutable map, sorted by key.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct TextMap(Box<[(Text, Text)]>);

impl TextMap {
    pub fn get(&self, key: &str) -> Option<&Text> {
        let index = self.0.binary_search_by(|(name, _)| (**name).cmp(key)).ok()?;
        Some(&self.0[index].1)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Text, &Text)> {
        self.0.iter().map(|(key, value)| (key, value))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn to_pairs(&self) -> Vec<(String, String)> {
        self.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect()
    }
}

/// When a key repeats, the last value counts.
impl<K: Into<Text>, V: Into<Text>> FromIterator<(K, V)> for TextMap {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        let mut sorted = BTreeMap::new();
        sorted.extend(pairs.into_iter().map(|(key, value)| (key.into(), value.into())));
        Self(sorted.into_iter().collect())
    }
}

impl From<&Text> for Text {
    fn from(text: &Text) -> Self {
        text.clone()
    }
}

impl Serialize for TextMap {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

impl<'de> Deserialize<'de> for TextMap {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        BTreeMap::<Text, Text>::deserialize(deserializer).map(|map| Self(map.into_iter().collect()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_strings_share_memory_and_unused_ones_are_let_go() {
        let kept = Text::from("kept");
        drop(Text::from("dropped at once"));
        (0..200_000).for_each(|number| drop(Text::from(number.to_string().as_str())));
        assert!(ArcStr::ptr_eq(&kept.0, &Text::from("kept").0));
        assert!(!POOL.lock().contains("dropped at once"));
    }
}
