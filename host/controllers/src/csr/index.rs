//! A set of object names for each key.

use std::collections::{BTreeMap, BTreeSet, btree_set};

pub struct Index<K>(BTreeMap<K, BTreeSet<String>>);

impl<K> Default for Index<K> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<K: Ord> Index<K> {
    pub fn get(&self, key: &K) -> btree_set::Iter<'_, String> {
        self.0.get(key).map(BTreeSet::iter).unwrap_or_default()
    }

    pub fn insert(&mut self, key: K, name: &str) {
        self.0.entry(key).or_default().insert(name.to_owned());
    }

    pub fn remove(&mut self, key: &K, name: &str) {
        if self.0.get_mut(key).is_some_and(|names| names.remove(name) && names.is_empty()) {
            self.0.remove(key);
        }
    }
}
