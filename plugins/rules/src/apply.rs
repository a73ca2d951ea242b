//! Applies the rules to one node.

use std::cell::{LazyCell, OnceCell};
use std::collections::BTreeMap;
use std::net::IpAddr;

use wasm_ccm_rule_language::expression::{Library, Scope};
use wasm_ccm_rule_language::mistake::Mistake;
use wasm_ccm_rule_language::names;
use wasm_ccm_sdk::{Address, AddressKind, Instance, Outcome, WantedTaint};

use crate::config::{Metadata, Rule, Setting, Source, Target};
use crate::facts::Facts;
use crate::template::Variables;
use crate::variables;

const LIFECYCLE_LABEL: &str = "node.cloudprovider.kubernetes.io/lifecycle";

/// CEL's functions, set up when the first node needs them.
pub type LazyLibrary = LazyCell<Result<Library, String>>;

pub fn lazy_library() -> LazyLibrary {
    LazyCell::new(|| Library::new().map_err(|error| error.to_string()))
}

/// Any mistake fails the whole node: half of what the rules say could open it without its taints.
pub fn apply(rules: &[Rule], facts: Facts, library: &LazyLibrary) -> Result<Outcome, Mistake> {
    let inputs = Inputs { facts, library, variables: OnceCell::new(), scope: OnceCell::new() };
    let mut draft = Draft::default();
    for rule in rules {
        draft.add(rule, &inputs).map_err(|mistake| mistake.within(&rule.title))?;
    }
    draft.finish(&inputs.facts)
}

/// One node, in the forms that its rules turn out to need.
struct Inputs<'a> {
    facts: Facts<'a>,
    library: &'a LazyLibrary,
    variables: OnceCell<Variables>,
    scope: OnceCell<Scope<'a>>,
}

impl<'a> Inputs<'a> {
    fn scope(&self) -> Result<&Scope<'a>, String> {
        let library: &'a Library = LazyCell::force(self.library).as_ref()?;
        Ok(self.scope.get_or_init(|| variables::scope(library, &self.facts)))
    }

    fn selected_by(&self, rule: &Rule) -> Result<bool, Mistake> {
        let selected = rule.selector.matches(&self.facts)?;
        match &rule.condition {
            Some((line, condition)) if selected => {
                let holds = self.scope().and_then(|scope| condition.holds(scope));
                holds.map_err(|message| Mistake::new(*line, message).within("`when`"))
            }
            _ => Ok(selected),
        }
    }

    fn value_of(&self, source: &Source) -> Result<Option<String>, String> {
        match source {
            Source::Text(text) => Ok(Some(text.clone())),
            Source::Template(template) => template
                .render(self.variables.get_or_init(|| Variables::new(&self.facts)))
                .map(Some),
            Source::Expression(expression) => expression.text(self.scope()?),
        }
    }
}

/// What the rules so far have said. A later rule overwrites an earlier one.
#[derive(Default)]
struct Draft {
    labels: BTreeMap<String, String>,
    annotations: BTreeMap<String, String>,
    taints: BTreeMap<String, WantedTaint>,
    facts: BTreeMap<String, String>,
    zone: Option<String>,
    region: Option<String>,
    instance_type: Option<String>,
    /// With the line that set it.
    provider_id: Option<(usize, String)>,
    spot: Option<bool>,
    discovers_public_ips: bool,
}

impl Draft {
    fn add(&mut self, rule: &Rule, inputs: &Inputs) -> Result<(), Mistake> {
        if !inputs.selected_by(rule)? {
            return Ok(());
        }
        self.discovers_public_ips |= rule.discovers_public_ips;
        rule.settings.iter().try_for_each(|setting| {
            self.set(setting, inputs).map_err(|message| {
                Mistake::new(setting.line, message).within(&setting.target.title(&setting.key))
            })
        })
    }

    fn set(&mut self, setting: &Setting, inputs: &Inputs) -> Result<(), String> {
        let Some(value) = inputs.value_of(&setting.source)? else { return Ok(()) };
        setting.target.check_value(&value)?;
        let key = setting.key.clone();
        match setting.target {
            Target::Label => _ = self.labels.insert(key, value),
            Target::Annotation => _ = self.annotations.insert(key, value),
            Target::Taint { keep } => {
                let taint = names::taint(&key, &value)?;
                self.taints.insert(key, WantedTaint { taint, keep });
            }
            Target::Metadata(field) => {
                let value = value.trim().to_owned();
                match field {
                    Metadata::Region => self.region = Some(value),
                    Metadata::Zone => self.zone = Some(value),
                    Metadata::InstanceType => self.instance_type = Some(value),
                    Metadata::ProviderId => self.provider_id = Some((setting.line, value)),
                    Metadata::Spot => self.spot = Some(value == "true"),
                    Metadata::Fact(name) => _ = self.facts.insert(name.to_owned(), value),
                }
            }
        }
        Ok(())
    }

    fn finish(mut self, facts: &Facts) -> Result<Outcome, Mistake> {
        // The field can be written only once, so the provider's own ID is no fallback.
        if let Some((line, _)) = self.provider_id.take_if(|(_, id)| id.is_empty())
            && facts.node.provider_id.is_none()
        {
            let advice = "platformMetadata `ProviderID` is empty for this node; add a fallback, \
                such as `{{ else }}{{ .ProviderID }}`";
            return Err(Mistake::new(line, advice));
        }
        let mut dropped_labels = Vec::new();
        match self.spot {
            _ if self.labels.contains_key(LIFECYCLE_LABEL) => {}
            Some(true) => _ = self.labels.insert(LIFECYCLE_LABEL.to_owned(), "spot".to_owned()),
            Some(false) => dropped_labels.push(LIFECYCLE_LABEL.to_owned()),
            None => {}
        }
        Ok(Outcome {
            labels: self.labels.into_iter().collect(),
            dropped_labels,
            annotations: self.annotations.into_iter().collect(),
            taints: self.taints.into_values().collect(),
            zone: self.zone,
            region: self.region,
            instance_type: self.instance_type,
            provider_id: self.provider_id.map(|(_, id)| id),
            addresses: match self.discovers_public_ips {
                true => undiscovered_public_ips(facts.instance),
                false => Vec::new(),
            },
            facts: self.facts.into_iter().collect(),
            warnings: Vec::new(),
        })
    }
}

/// The machine's best unpublished public address of each family that has no ExternalIP yet.
fn undiscovered_public_ips(instance: &Instance) -> Vec<Address> {
    let is_public = |address: &Address, ipv6: bool| {
        address.kind == AddressKind::ExternalIp
            && address.value.parse::<IpAddr>().is_ok_and(|ip| ip.is_ipv6() == ipv6)
    };
    let is_new = |address: &Address| instance.addresses.iter().all(|a| a.value != address.value);
    [false, true]
        .into_iter()
        .filter(|ipv6| !instance.addresses.iter().any(|address| is_public(address, *ipv6)))
        .filter_map(|ipv6| {
            instance.other_addresses.iter().find(|a| is_public(a, ipv6) && is_new(a))
        })
        .cloned()
        .collect()
}
