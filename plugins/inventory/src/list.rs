//! The one list that all Nodes and calls share, and the search for a Node's record in it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use wasm_ccm_rule_language::expression::Library;
use wasm_ccm_rule_language::mistake::shorten;
use wasm_ccm_sdk::{Failure, Instance, Node, cache, clock, log, names};

use crate::config::Config;
use crate::field::to_cel;
use crate::record::Record;

const CACHE_KEY: &str = "list";

/// One whole pass over the pages.
#[derive(Serialize, Deserialize)]
struct Pass {
    /// Age counts from here. Counted from its start, a slow pass would be too old for the calls
    /// that waited for it, and each would make another.
    ended_ms: u64,
    records: Vec<Record>,
    /// How many records could not be matched, and the problem of the first.
    unreadable: Option<(usize, String)>,
}

pub struct List {
    pass: Pass,
    /// The places of the records under each of their keys, and under their ID.
    index: BTreeMap<String, Vec<usize>>,
}

/// How the search for a Node's record ended.
pub enum Search<'a> {
    Found(&'a Record),
    /// With what was looked for.
    Missing(String),
}

impl Pass {
    fn cached(max_age: Duration) -> Option<Self> {
        let pass: Self = cache::get(CACHE_KEY)?;
        let age = Duration::from_millis(clock::now_ms().checked_sub(pass.ended_ms)?);
        (age < max_age).then_some(pass)
    }

    fn read(config: &Config) -> Result<Self, Failure> {
        let library = Library::new().map_err(|error| Failure::permanent(error.to_string()))?;
        let results = config.paging.all(&config.api, &library, |json| {
            Record::read(config, &library.scope([("record", to_cel(json))]))
        })?;
        // Others edit the inventory too, and one odd record of theirs must not stop every Node.
        let (mut records, mut unreadable) = (Vec::new(), None);
        for result in results {
            match result {
                Ok(record) => records.extend(record),
                Err(problem) => unreadable.get_or_insert((0, problem)).0 += 1,
            }
        }
        match unreadable {
            _ if !records.is_empty() => Ok(Self { ended_ms: clock::now_ms(), records, unreadable }),
            Some((_, first)) => Err(Failure::permanent(format!("no record can be read: {first}"))),
            // A token that has lost its rights often gets this, and no error.
            None => Err(Failure::retryable(
                "the list is empty: check the query, the `filter` and the credential's rights",
            )),
        }
    }

    fn keep(&self, lifetime: Duration) {
        // Long enough for the check below.
        cache::set(CACHE_KEY, self, lifetime.max(Duration::from_secs(60)));
        if cache::get::<IgnoredAny>(CACHE_KEY).is_none() {
            log::warn("the list is too large to share between calls: raise `limits.cacheSize`");
        }
    }
}

impl List {
    /// A list no older than `max_age`, read by one call at a time.
    pub fn shared(config: &Config, max_age: Duration) -> Result<Self, Failure> {
        if let Some(pass) = Pass::cached(max_age) {
            return Ok(Self::new(pass));
        }
        let _only_reader = cache::lock(CACHE_KEY);
        if let Some(pass) = Pass::cached(max_age) {
            return Ok(Self::new(pass));
        }
        let pass = Pass::read(config).map_err(|failure| failure.context(&config.api.url))?;
        pass.keep(config.max_age);
        Ok(Self::new(pass))
    }

    fn new(pass: Pass) -> Self {
        let mut index: BTreeMap<String, Vec<usize>> = BTreeMap::new();
        for (place, record) in pass.records.iter().enumerate() {
            for key in record.keys.iter().cloned().chain([id_key(&record.id)]) {
                index.entry(key).or_default().push(place);
            }
        }
        Self { pass, index }
    }

    /// A Node whose provider ID names a record is matched by nothing else: another machine may have
    /// taken its name or address.
    pub fn search(
        &self,
        config: &Config,
        node: &Node,
        instance: Option<&Instance>,
    ) -> Result<Search<'_>, Failure> {
        let provider_id = node.provider_id.as_ref().or(instance.map(|it| &it.provider_id));
        let id = provider_id.zip(config.provider.as_ref());
        let keys: BTreeSet<String> = match id.and_then(|(id, it)| id.strip_prefix(&it.id_prefix)) {
            Some(id) => [id_key(id)].into(),
            None => config.matches.iter().flat_map(|(by, _)| by.keys_of(node, instance)).collect(),
        };
        if let Some(record) = self.only(&keys)? {
            // Two machines must not get one provider ID.
            if config.provider.is_some() {
                self.only(&[id_key(&record.id)].into())?;
            }
            return Ok(Search::Found(record));
        }
        let wanted = match keys.iter().map(String::as_str).collect::<Vec<_>>().as_slice() {
            [] => "this Node, which has nothing that `match` names".to_owned(),
            keys => format!("the {}", names::listed(keys, 4)),
        };
        Ok(Search::Missing(format!("no record matches {wanted}, among {}", self.summary())))
    }

    fn only(&self, keys: &BTreeSet<String>) -> Result<Option<&Record>, Failure> {
        let mut matches: BTreeMap<usize, &String> = BTreeMap::new();
        for key in keys {
            matches.extend(self.index.get(key).into_iter().flatten().map(|place| (*place, key)));
        }
        if matches.len() < 2 {
            return Ok(matches.keys().next().map(|place| &self.pass.records[*place]));
        }
        let name = |(place, key): (&usize, &&String)| {
            let Record { id, keys, .. } = &self.pass.records[*place];
            // Records with one ID differ only by their other keys.
            let shown = keys.iter().find(|own| own == key).or(keys.first()).unwrap_or(key);
            format!("{:?} ({})", shorten(id), shorten(shown))
        };
        let named: Vec<String> = matches.iter().take(4).map(name).collect();
        Err(Failure::permanent(format!(
            "{} records match this Node, such as {}: correct the inventory, or leave one out with \
             `filter`",
            matches.len(),
            named.join(" and ")
        )))
    }

    pub fn summary(&self) -> String {
        let readable = self.pass.records.len();
        match &self.pass.unreadable {
            Some((count, first)) => format!("{readable} records and {count} unreadable ({first})"),
            None => format!("{readable} records"),
        }
    }
}

fn id_key(id: &str) -> String {
    format!("id {id}")
}
