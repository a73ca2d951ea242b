//! What is kept of a record: the results of the config's expressions, and none of its other fields.

use serde::{Deserialize, Serialize};
use wasm_ccm_rule_language::expression::Scope;
use wasm_ccm_rule_language::mistake::shorten;
use wasm_ccm_rule_language::names;
use wasm_ccm_sdk::{AddressKind, Failure, Pairs};

use crate::config::{ADDRESS_TYPES, Config, Provider};
use crate::field::Field;
use crate::matching::parse_ip;

#[derive(Serialize, Deserialize)]
pub struct Record {
    pub id: String,
    /// See [`crate::matching::By::key`].
    pub keys: Vec<String>,
    /// A mistake here fails only this record's Node.
    values: Result<Values, String>,
}

/// Each list has the order of its section in the config, which saves the cache the keys.
#[derive(Serialize, Deserialize)]
pub struct Values {
    pub facts: Vec<Option<String>>,
    pub labels: Vec<Option<String>>,
    pub annotations: Vec<Option<String>>,
    pub taints: Vec<Option<String>>,
    pub machine: Option<Machine>,
}

#[derive(Serialize, Deserialize)]
pub struct Machine {
    pub zone: Option<String>,
    pub region: Option<String>,
    pub instance_type: Option<String>,
    pub running: Option<bool>,
    /// By their place in [`ADDRESS_TYPES`].
    pub addresses: Vec<Vec<String>>,
}

impl Record {
    /// `None` if the filter leaves it out. An error if it cannot be told whose it is.
    pub fn read(config: &Config, scope: &Scope) -> Result<Option<Self>, String> {
        if let Some(filter) = &config.filter
            && !filter.holds(scope)?
        {
            return Ok(None);
        }
        let id = config.id.text(scope)?.filter(|id| !id.is_empty());
        let id = id.ok_or_else(|| config.id.error("it is empty"))?;
        let mut keys = Vec::new();
        for (by, field) in &config.matches {
            let texts = field.texts(scope).map_err(|why| about(&id, &why))?;
            keys.extend(texts.iter().filter_map(|text| by.key(text)));
        }
        Ok(Some(Self { id, keys, values: Values::read(config, scope) }))
    }

    pub fn values(&self) -> Result<&Values, Failure> {
        self.values.as_ref().map_err(|why| Failure::permanent(about(&self.id, why)))
    }
}

fn about(id: &str, problem: &str) -> String {
    format!("the record {:?}: {problem}", shorten(id))
}

impl Values {
    fn read(config: &Config, scope: &Scope) -> Result<Self, String> {
        let section = |fields: &[(String, Field)], check: fn(String) -> Result<String, String>| {
            fields.iter().map(|(_, field)| field.read(scope, check)).collect::<Result<_, _>>()
        };
        Ok(Self {
            facts: section(&config.facts, Ok)?,
            labels: section(&config.labels, label_value)?,
            annotations: section(&config.annotations, Ok)?,
            taints: section(&config.taints, |text| names::taint("", &text).map(|_| text))?,
            machine: config.provider.as_ref().map(|it| Machine::read(it, scope)).transpose()?,
        })
    }
}

/// The keys of a section with their values, but for those that are null.
pub fn pairs(fields: &[(String, Field)], values: &[Option<String>]) -> Pairs {
    let entries = fields.iter().zip(values);
    entries.filter_map(|((key, _), value)| Some((key.clone(), value.clone()?))).collect()
}

impl Machine {
    fn read(provider: &Provider, scope: &Scope) -> Result<Self, String> {
        let label = |field: &Option<Field>| {
            field.as_ref().map_or(Ok(None), |field| field.read(scope, label_value))
        };
        let boolean = |text: String| {
            text.parse::<bool>()
                .map_err(|_| format!("{:?} is not true, false or null", shorten(&text)))
        };
        let addresses = provider.addresses.iter().zip(ADDRESS_TYPES).map(|(field, (_, kind))| {
            field.as_ref().map_or(Ok(Vec::new()), |field| addresses(field, kind, scope))
        });
        Ok(Self {
            zone: label(&provider.zone)?,
            region: label(&provider.region)?,
            instance_type: label(&provider.instance_type)?,
            running: provider.running.as_ref().map_or(Ok(None), |it| it.read(scope, boolean))?,
            addresses: addresses.collect::<Result<_, _>>()?,
        })
    }
}

fn label_value(text: String) -> Result<String, String> {
    names::check_label_value(&text).map_err(|why| format!("{why}; try `labelValue(...)`"))?;
    Ok(text)
}

fn addresses(field: &Field, kind: AddressKind, scope: &Scope) -> Result<Vec<String>, String> {
    let mut addresses = Vec::new();
    for text in field.texts(scope)?.iter().map(|text| text.trim()).filter(|it| !it.is_empty()) {
        if !matches!(kind, AddressKind::InternalIp | AddressKind::ExternalIp) {
            addresses.push(text.to_ascii_lowercase());
            continue;
        }
        let wrong = || field.error(&format!("{:?} is not an IP address", shorten(text)));
        let ip = parse_ip(text).ok_or_else(wrong)?;
        // Some clouds show 0.0.0.0 until they have assigned one.
        if !ip.is_unspecified() {
            addresses.push(ip.to_string());
        }
    }
    Ok(addresses)
}
