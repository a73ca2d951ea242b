//! The keys of `cloud.conf`. Each part of the plugin reads its own.

use std::cell::RefCell;
use std::collections::BTreeSet;

use wasm_ccm_sdk::config::nearest;
use wasm_ccm_sdk::gcfg::{self, Entry};

/// The Cinder driver often reads the same file, and nothing here asks the metadata service.
const OTHERS_SECTIONS: [&str; 4] = ["blockstorage", "metadata", "keymanager", "global "];

pub struct File {
    pub entries: Vec<Entry>,
    asked: RefCell<BTreeSet<(String, &'static str)>>,
}

impl File {
    pub fn parse(text: &str) -> Result<Self, String> {
        Ok(Self { entries: gcfg::parse(text)?, asked: RefCell::default() })
    }

    fn all(&self, section: &str, key: &'static str) -> impl Iterator<Item = &Entry> {
        self.asked.borrow_mut().insert((section.to_owned(), key));
        self.entries.iter().filter(move |entry| entry.section == section && entry.key == key)
    }

    pub fn list(&self, section: &str, key: &'static str) -> Vec<String> {
        let values = self.all(section, key).filter_map(|entry| entry.value.clone());
        values.filter(|value| !value.is_empty()).collect()
    }

    /// An empty value counts as none.
    pub fn text(&self, section: &str, key: &'static str) -> Option<String> {
        self.all(section, key).last()?.value.clone().filter(|value| !value.is_empty())
    }

    pub fn switch(&self, section: &str, key: &'static str) -> Result<Option<bool>, String> {
        let entry = self.all(section, key).last();
        entry.map(|entry| entry.boolean().map_err(|problem| located(entry, problem))).transpose()
    }

    pub fn parsed<T>(
        &self,
        section: &str,
        key: &'static str,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Result<Option<T>, String> {
        let found = self.all(section, key).last().zip(self.text(section, key));
        found.map(|(entry, text)| parse(&text).map_err(|it| located(entry, it))).transpose()
    }

    /// A warning for each key that nobody has asked for.
    pub fn unknown_keys(&self) -> Vec<String> {
        let asked = self.asked.borrow();
        let warning = |entry: &Entry| {
            let known = || asked.iter().filter(|it| it.0 == entry.section).map(|it| it.1);
            let is_others = OTHERS_SECTIONS.iter().any(|name| entry.section.starts_with(name));
            if is_others || known().any(|key| key == entry.key) {
                return None;
            }
            let hint = nearest(&entry.key, known()).map(|key| format!("; did you mean {key}?"));
            let hint = hint.unwrap_or_default();
            Some(located(entry, format!("not a key of [{}], and ignored{hint}", entry.section)))
        };
        self.entries.iter().filter_map(warning).collect()
    }
}

fn located(entry: &Entry, problem: String) -> String {
    format!("line {}: {}: {problem}", entry.line, entry.key)
}
