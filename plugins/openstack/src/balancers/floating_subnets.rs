//! The subnets that a floating IP may come from: one by its ID, or any by name and tags.

use regex_lite::Regex;
use serde::Deserialize;
use wasm_ccm_sdk::Failure;

use crate::addresses::words;
use crate::cloud::{self, Cloud};

#[derive(Clone)]
pub enum FloatingSubnets {
    Id(String),
    Matching { name: Option<(Regex, bool)>, tags: Option<String> },
}

#[derive(Deserialize)]
struct Subnet {
    id: String,
    name: String,
    #[serde(default)]
    tags: Vec<String>,
}

/// The rest of the text, and whether it started with the mark.
fn after(mark: char, text: &str) -> (&str, bool) {
    text.strip_prefix(mark).map_or((text, false), |rest| (rest, true))
}

/// A glob, or after `~` a regular expression, and whether a `!` before it turns it round.
fn name_pattern(text: &str) -> Result<(Regex, bool), String> {
    let (rest, is_negated) = after('!', text);
    let pattern = match after('~', rest) {
        (pattern, true) => pattern.to_owned(),
        (glob, false) => regex_lite::escape(glob).replace(r"\*", ".*").replace(r"\?", "."),
    };
    let regex = Regex::new(&format!("^(?:{pattern})$"));
    Ok((regex.map_err(|error| format!("floating-subnet {text:?}: {error}"))?, is_negated))
}

/// Any of the tags, or after `&` all. A `!` before that turns it round.
fn has_tags(wanted: &str, tags: &[String]) -> bool {
    let (rest, is_negated) = after('!', wanted);
    let (list, needs_all) = after('&', rest);
    let has = |tag: &str| tags.iter().any(|it| it == tag);
    is_negated != if needs_all { words(list).all(has) } else { words(list).any(has) }
}

impl FloatingSubnets {
    pub fn new(
        id: Option<String>,
        name: Option<String>,
        tags: Option<String>,
    ) -> Result<Option<Self>, String> {
        Ok(match (id, name, tags) {
            (Some(id), ..) => Some(Self::Id(id)),
            (None, None, None) => None,
            (None, name, tags) => {
                Some(Self::Matching { name: name.as_deref().map(name_pattern).transpose()?, tags })
            }
        })
    }

    /// The IDs of those in the network.
    pub fn among(&self, cloud: &Cloud, network: &str) -> Result<Vec<String>, Failure> {
        let (name, tags) = match self {
            Self::Id(id) => return Ok(vec![id.clone()]),
            Self::Matching { name, tags } => (name, tags),
        };
        let fits = |subnet: &Subnet| {
            name.as_ref()
                .is_none_or(|(regex, is_negated)| regex.is_match(&subnet.name) != *is_negated)
                && tags.as_ref().is_none_or(|tags| has_tags(tags, &subnet.tags))
        };
        let all: Vec<Subnet> =
            cloud::list(cloud.neutron("GET", "subnets")?.query("network_id", network))?;
        Ok(all.into_iter().filter(fits).map(|subnet| subnet.id).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_match_as_globs_or_expressions() {
        for (pattern, name, fits) in [
            ("ext-*", "ext-1", true),
            ("ext-?", "ext-10", false),
            ("ext.1", "ext-1", false),
            ("!ext-*", "ext-1", false),
            ("~a|ext-[0-9]+", "ext-10", true),
            ("~ext", "ext-1", false),
        ] {
            let (regex, is_negated) = name_pattern(pattern).unwrap();
            assert_eq!(regex.is_match(name) != is_negated, fits, "{pattern} on {name}");
        }
        assert!(name_pattern("~(").unwrap_err().contains("floating-subnet"));
    }

    #[test]
    fn tags_match_as_any_or_all() {
        let fits = |wanted| has_tags(wanted, &["a".into()]);
        assert_eq!(["a,b", "&a, b", "!a,b", "!&a,b"].map(fits), [true, false, false, true]);
    }
}
