//! A plugin's answer as a test file spells it, and how two of them differ.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use wasm_ccm_base::text::printable;
use wasm_ccm_contract::{
    self as contract, AddressKind, Effect, Failure, Instance, Outcome, Power, Verdict,
};

type Map = BTreeMap<String, String>;

/// Messages, which a test may quote in part.
const PARTIAL: [&str; 3] = ["error", "gone", "absent"];

/// What is left out must be empty.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct PluginOutput {
    error: Option<String>,

    found: Option<Machine>,
    gone: Option<String>,
    absent: Option<String>,
    /// Whether the search behind `absent` was.
    complete: bool,
    not_mine: bool,

    labels: Map,
    dropped_labels: Vec<String>,
    annotations: Map,
    taints: Vec<Taint>,
    zone: Option<String>,
    region: Option<String>,
    instance_type: Option<String>,
    #[serde(rename = "providerID")]
    provider_id: Option<String>,
    addresses: Vec<Address>,
    facts: Map,
    warnings: Vec<String>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Machine {
    #[serde(rename = "providerID")]
    provider_id: Option<String>,
    #[serde(rename = "instanceID")]
    instance_id: Option<String>,
    addresses: Vec<Address>,
    other_addresses: Vec<Address>,
    owned_prefixes: Vec<String>,
    zone: Option<String>,
    region: Option<String>,
    instance_type: Option<String>,
    power: Option<KnownPower>,
    spot: bool,
    evicted: Option<String>,
    labels: Map,
    annotations: Map,
    pod_offers: Vec<contract::PodOffer>,
    facts: Map,
    warnings: Vec<String>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum KnownPower {
    Running,
    Stopped,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Address {
    #[serde(rename = "type", with = "AddressType")]
    kind: AddressKind,
    address: String,
    #[serde(default)]
    unverified: bool,
}

/// The spellings of Kubernetes.
#[derive(Serialize, Deserialize)]
#[serde(remote = "AddressKind")]
enum AddressType {
    Hostname,
    #[serde(rename = "InternalIP")]
    InternalIp,
    #[serde(rename = "ExternalIP")]
    ExternalIp,
    #[serde(rename = "InternalDNS")]
    InternalDns,
    #[serde(rename = "ExternalDNS")]
    ExternalDns,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Taint {
    key: String,
    #[serde(default)]
    value: String,
    effect: Effect,
    #[serde(default)]
    keep: bool,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct Difference {
    field: String,
    expected: Option<Value>,
    actual: Option<Value>,
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let show = |value: &Option<Value>| match value {
            Some(value) => printable(&value.to_string()),
            None => "nothing".to_owned(),
        };
        let field = printable(&self.field);
        write!(f, "{field}: expected {}, got {}", show(&self.expected), show(&self.actual))
    }
}

impl PluginOutput {
    pub fn compare(&self, actual: &PluginOutput) -> serde_json::Result<Vec<Difference>> {
        let (mut wanted, mut given) = (self.fields()?, actual.fields()?);
        let fields: BTreeSet<_> = wanted.keys().chain(given.keys()).cloned().collect();
        let pair = |field| Difference {
            expected: wanted.remove(&field),
            actual: given.remove(&field),
            field,
        };
        let differs = |pair: &Difference| match (&pair.expected, &pair.actual) {
            (Some(Value::String(part)), Some(Value::String(whole)))
                if PARTIAL.contains(&&*pair.field) =>
            {
                !whole.contains(part)
            }
            (expected, actual) => expected != actual,
        };
        Ok(fields.into_iter().map(pair).filter(differs).collect())
    }

    /// Each value that is set, by its path.
    fn fields(&self) -> serde_json::Result<BTreeMap<String, Value>> {
        let mut fields = BTreeMap::new();
        let mut unseen = vec![(String::new(), serde_json::to_value(self)?)];
        while let Some((path, value)) = unseen.pop() {
            match value {
                Value::Null | Value::Bool(false) => {}
                Value::Object(map) => {
                    let dot = if path.is_empty() { "" } else { "." };
                    unseen.extend(
                        map.into_iter().map(|(key, value)| (format!("{path}{dot}{key}"), value)),
                    );
                }
                Value::Array(list) => {
                    let items = list.into_iter().enumerate();
                    unseen.extend(items.map(|(index, value)| (format!("{path}[{index}]"), value)));
                }
                value => drop(fields.insert(path, value)),
            }
        }
        // Or a case that expects `found: {}` would pass on any empty answer.
        if self.found.is_some() {
            fields.insert("found".to_owned(), "a machine".into());
        }
        Ok(fields)
    }
}

impl From<Failure> for PluginOutput {
    fn from(failure: Failure) -> Self {
        Self { error: Some(failure.message), ..Self::default() }
    }
}

impl From<Verdict> for PluginOutput {
    fn from(verdict: Verdict) -> Self {
        let empty = Self::default();
        match verdict {
            Verdict::Found(instance) => Self { found: Some(instance.into()), ..empty },
            Verdict::Gone(evidence) => Self { gone: Some(evidence), ..empty },
            Verdict::Absent(search) => {
                Self { absent: Some(search.detail), complete: search.complete, ..empty }
            }
            Verdict::NotMine => Self { not_mine: true, ..empty },
            Verdict::Failed(failure) => failure.into(),
        }
    }
}

impl From<Outcome> for PluginOutput {
    fn from(outcome: Outcome) -> Self {
        let taint = |contract::WantedTaint { taint, keep }| Taint {
            key: taint.key,
            value: taint.value,
            effect: taint.effect,
            keep,
        };
        Self {
            labels: outcome.labels.into_iter().collect(),
            dropped_labels: outcome.dropped_labels,
            annotations: outcome.annotations.into_iter().collect(),
            taints: outcome.taints.into_iter().map(taint).collect(),
            zone: outcome.zone,
            region: outcome.region,
            instance_type: outcome.instance_type,
            provider_id: outcome.provider_id,
            addresses: spelled(outcome.addresses),
            facts: outcome.facts.into_iter().collect(),
            warnings: outcome.warnings,
            ..Self::default()
        }
    }
}

impl From<Instance> for Machine {
    fn from(instance: Instance) -> Self {
        Self {
            provider_id: Some(instance.provider_id),
            instance_id: instance.instance_id,
            addresses: spelled(instance.addresses),
            other_addresses: spelled(instance.other_addresses),
            owned_prefixes: instance.owned_prefixes,
            zone: instance.zone,
            region: instance.region,
            instance_type: instance.instance_type,
            power: match instance.power {
                Power::Unknown => None,
                Power::Running => Some(KnownPower::Running),
                Power::Stopped => Some(KnownPower::Stopped),
            },
            spot: instance.spot,
            evicted: instance.evicted,
            labels: instance.labels.into_iter().collect(),
            annotations: instance.annotations.into_iter().collect(),
            pod_offers: instance.pod_offers,
            facts: instance.facts.into_iter().collect(),
            warnings: instance.warnings,
        }
    }
}

impl Machine {
    pub fn to_contract(&self) -> Instance {
        let machine = self.clone();
        let address = |Address { kind, address, unverified }| contract::Address {
            kind,
            value: address,
            verified: !unverified,
        };
        Instance {
            provider_id: machine.provider_id.unwrap_or_else(|| "test://machine".to_owned()),
            instance_id: machine.instance_id,
            addresses: machine.addresses.into_iter().map(address).collect(),
            other_addresses: machine.other_addresses.into_iter().map(address).collect(),
            owned_prefixes: machine.owned_prefixes,
            zone: machine.zone,
            region: machine.region,
            instance_type: machine.instance_type,
            power: match machine.power {
                None => Power::Unknown,
                Some(KnownPower::Running) => Power::Running,
                Some(KnownPower::Stopped) => Power::Stopped,
            },
            spot: machine.spot,
            evicted: machine.evicted,
            labels: machine.labels.into_iter().collect(),
            annotations: machine.annotations.into_iter().collect(),
            pod_offers: machine.pod_offers,
            facts: machine.facts.into_iter().collect(),
            warnings: machine.warnings,
        }
    }
}

fn spelled(addresses: Vec<contract::Address>) -> Vec<Address> {
    let spell = |contract::Address { kind, value, verified }| Address {
        kind,
        address: value,
        unverified: !verified,
    };
    addresses.into_iter().map(spell).collect()
}

#[cfg(test)]
mod tests {
    use wasm_ccm_config::yaml::parse;

    use super::*;

    fn differences(expected: &str, actual: &str) -> Vec<String> {
        let (expected, actual): (PluginOutput, PluginOutput) =
            (parse(expected).unwrap(), parse(actual).unwrap());
        expected.compare(&actual).unwrap().iter().map(ToString::to_string).collect()
    }

    #[test]
    fn missing_wrong_and_surplus_values_all_differ() {
        assert_eq!(
            differences("labels: {a: x, b: x}", "labels: {b: z, c: ''}"),
            [
                r#"labels.a: expected "x", got nothing"#,
                r#"labels.b: expected "x", got "z""#,
                r#"labels.c: expected nothing, got """#,
            ]
        );
        assert_eq!(differences("found: {}", "{}").len(), 1);
    }

    #[test]
    fn unquoted_values_are_text_and_messages_match_in_part() {
        assert!(
            differences("labels: {a: 1.10, b: false}", "labels: {a: '1.10', b: 'false'}")
                .is_empty()
        );
        assert!(differences("error: '401'", "error: HTTP 401 denied").is_empty());
        assert_eq!(differences("zone: a", "zone: ab").len(), 1);
    }
}
