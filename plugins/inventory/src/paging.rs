//! Reads every page of the list, in any of the four ways that APIs have.

use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::Value as Json;
use wasm_ccm_rule_language::expression::{Library, Scope, Value, map};
use wasm_ccm_rule_language::mistake::{Mistake, shorten, unknown};
use wasm_ccm_rule_language::yaml::Yaml;
use wasm_ccm_sdk::paging::{self, Page};
use wasm_ccm_sdk::{Failure, Pairs, names, parse};

use crate::api::{self, Api};
use crate::field::{Field, is_unset, to_cel};

const VARIABLES: [&str; 3] = ["reply", "headers", "last"];
const STYLES: [&str; 5] = ["link", "cursor", "offset", "page", "none"];

pub struct Paging {
    /// The fields that lead from a reply to its records.
    path: Vec<String>,
    style: Style,
    /// The query parameter that asks for a page.
    parameter: String,
    total: Option<Field>,
}

enum Style {
    Link(Field),
    Cursor(Field),
    Offset,
    Page { first: u64 },
    None,
}

/// How far the list has been read.
#[derive(Default)]
struct Progress {
    pages: u64,
    records: u64,
}

impl Paging {
    pub fn parse(records: &Yaml, paging: &Yaml) -> Result<Self, Mistake> {
        let mut path = records.text("records")?.trim().split('.');
        let is_plain = |name: &str| !name.is_empty() && !name.contains(['?', '[', '(', ' ']);
        if path.next() != Some("reply") || !path.clone().all(is_plain) {
            let advice = "`records` must be the path to the list, as in `reply` or `reply.results`";
            return Err(records.mistake(advice));
        }
        let [by, next, parameter, first, total] =
            paging.fields("paging", ["by", "next", "parameter", "first", "total"])?;
        let name = by.text("by")?.to_ascii_lowercase();
        let next_field = || {
            Field::optional(&next, "paging.next", &VARIABLES)?
                .ok_or_else(|| by.mistake(format!("paging by {name} needs `next`")))
        };
        let (style, unused) = match name.as_str() {
            "link" => (Style::Link(next_field()?), vec![("parameter", &parameter)]),
            "cursor" => (Style::Cursor(next_field()?), vec![]),
            "offset" => (Style::Offset, vec![("next", &next)]),
            "page" => (Style::Page { first: first_page(&first)? }, vec![("next", &next)]),
            "none" => (Style::None, vec![("next", &next), ("parameter", &parameter)]),
            // No default: a list that is taken for one page would be cut short without a sign.
            "" => return Err(by.mistake(format!("set `paging.by`: {}", STYLES.join(", ")))),
            _ => return Err(by.mistake(unknown("way of paging", &name, &STYLES))),
        };
        let mut unused = unused.into_iter().chain((name != "page").then_some(("first", &first)));
        if let Some((key, value)) = unused.find(|(_, value)| !is_unset(value)) {
            return Err(value.mistake(format!("paging by {name} has no `{key}`; remove it")));
        }
        Ok(Self {
            path: path.map(str::to_owned).collect(),
            style,
            parameter: match parameter.text("parameter")? {
                "" => name,
                given => given.to_owned(),
            },
            total: Field::optional(&total, "paging.total", &VARIABLES)?,
        })
    }

    /// What `read` makes of each record. Only one page is in memory at a time.
    pub fn all<T>(
        &self,
        api: &Api,
        library: &Library,
        mut read: impl FnMut(&Json) -> T,
    ) -> Result<Vec<T>, Failure> {
        let (mut progress, mut seen) = (Progress::default(), BTreeSet::<u64>::new());
        paging::all("records", |marker| {
            let response = api::get(self.query(api, marker))?;
            let mut reply: Json = response.json()?;
            let records = self.take_records(&mut reply).map_err(Failure::retryable)?;
            progress.pages += 1;
            progress.records += records.len() as u64;

            let headers = response.headers.iter().map(|(name, value)| (&**name, &**value));
            let scope = library.scope([
                ("reply", to_cel(&reply)),
                ("headers", map(headers)),
                ("last", records.last().map_or(Value::Null, to_cel)),
            ]);
            let total = self.total(&scope).map_err(Failure::retryable)?;
            let is_last = records.is_empty() || total.is_some_and(|all| progress.records >= all);
            let next = self.next(&scope, &progress, is_last).map_err(Failure::retryable)?;

            // A record that is added meanwhile pushes one that has been read onto the next page.
            let hashes: Vec<u64> = records.iter().map(hash).collect();
            let fresh = records.iter().zip(&hashes).filter(|(_, hash)| !seen.contains(*hash));
            let page = Page::new(fresh.map(|(record, _)| read(record)).collect(), next);
            seen.extend(hashes.iter().copied());
            Ok(match hashes.first() {
                Some(first) => page.total(total).first_id(first),
                None => page.total(total),
            })
        })
    }

    fn query(&self, api: &Api, marker: Option<&str>) -> Pairs {
        let mut query = api.query.clone();
        match (marker, &self.style) {
            (None, Style::Link(_) | Style::None) => {}
            // Behind a proxy, a link often has the wrong scheme or host. Only its query is taken,
            // so the credential goes nowhere but to `url`.
            (Some(link_query), Style::Link(_)) => query = api::parse_query(link_query),
            _ => {
                query.retain(|(key, _)| *key != self.parameter);
                query.extend(marker.map(|marker| (self.parameter.clone(), marker.to_owned())));
            }
        }
        // Asking for it by number shows an API that counts from another one.
        if let (None, Style::Page { first }) = (marker, &self.style) {
            query.push((self.parameter.clone(), first.to_string()));
        }
        query
    }

    fn take_records(&self, reply: &mut Json) -> Result<Vec<Json>, String> {
        let mut place = reply;
        for name in &self.path {
            let Json::Object(entries) = place else {
                return Err(format!("`records`: the reply has no object with the field `{name}`"));
            };
            let keys: Vec<&str> = entries.keys().map(String::as_str).collect();
            let known = shorten(&names::listed(&keys, 8));
            place = entries
                .get_mut(name)
                .ok_or_else(|| format!("`records`: the reply has no `{name}`, but has: {known}"))?;
        }
        match place.take() {
            Json::Array(records) => Ok(records),
            // How a server in Go writes an empty list.
            Json::Null => Ok(Vec::new()),
            _ => Err("`records`: what it names in the reply is not a list".to_owned()),
        }
    }

    fn total(&self, scope: &Scope) -> Result<Option<u64>, String> {
        let Some(total) = &self.total else { return Ok(None) };
        total.read(scope, |text| parse::number(0..=u64::MAX)(&shorten(&text)))
    }

    fn next(
        &self,
        scope: &Scope,
        read: &Progress,
        is_last: bool,
    ) -> Result<Option<String>, String> {
        match &self.style {
            Style::Link(next) => next.read(scope, |link| query_of(&link)),
            Style::Cursor(next) => next.text(scope),
            Style::Offset if !is_last => Ok(Some(read.records.to_string())),
            Style::Page { first } if !is_last => Ok(Some((first + read.pages).to_string())),
            Style::Offset | Style::Page { .. } | Style::None => Ok(None),
        }
    }
}

fn first_page(yaml: &Yaml) -> Result<u64, Mistake> {
    match yaml.text("first")? {
        "0" => Ok(0),
        "" | "1" => Ok(1),
        _ => Err(yaml.mistake("`first` is the number of the first page: 0 or 1")),
    }
}

/// Empty for an empty link, which ends the list.
fn query_of(link: &str) -> Result<String, String> {
    let without_fragment = link.split('#').next().unwrap_or_default();
    match without_fragment.split_once('?') {
        Some((_, query)) if !query.is_empty() => Ok(query.to_owned()),
        _ if link.is_empty() => Ok(String::new()),
        _ => Err("the link has no query; if it is a token, page by `cursor`".to_owned()),
    }
}

fn hash(record: &Json) -> u64 {
    let mut hasher = DefaultHasher::new();
    record.hash(&mut hasher);
    hasher.finish()
}
