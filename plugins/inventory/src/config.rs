//! Reads the config, and refuses every mistake that shows without the inventory.

use std::time::Duration;

use wasm_ccm_rule_language::mistake::{Mistake, shorten};
use wasm_ccm_rule_language::names;
use wasm_ccm_rule_language::yaml::{Value, Yaml};
use wasm_ccm_sdk::{AddressKind, parse};

use crate::api::Api;
use crate::field::{Field, is_unset};
use crate::matching::By;
use crate::paging::Paging;

const KEYS: [&str; 14] = [
    "url",
    "credential",
    "caFrom",
    "records",
    "paging",
    "maxAge",
    "id",
    "filter",
    "match",
    "facts",
    "labels",
    "annotations",
    "taints",
    "provider",
];
/// In the order in which a Node shows them.
pub const ADDRESS_TYPES: [(&str, AddressKind); 5] = [
    ("InternalIP", AddressKind::InternalIp),
    ("ExternalIP", AddressKind::ExternalIp),
    ("Hostname", AddressKind::Hostname),
    ("InternalDNS", AddressKind::InternalDns),
    ("ExternalDNS", AddressKind::ExternalDns),
];
const RECORD: &[&str] = &["record"];
const DEFAULT_MAX_AGE: Duration = Duration::from_secs(30);

pub struct Config {
    pub api: Api,
    pub paging: Paging,
    pub max_age: Duration,
    pub id: Field,
    pub filter: Option<Field>,
    pub matches: Vec<(By, Field)>,
    pub facts: Vec<(String, Field)>,
    pub labels: Vec<(String, Field)>,
    pub annotations: Vec<(String, Field)>,
    pub taints: Vec<(String, Field)>,
    pub provider: Option<Provider>,
}

pub struct Provider {
    pub id_prefix: String,
    pub zone: Option<Field>,
    pub region: Option<Field>,
    pub instance_type: Option<Field>,
    pub running: Option<Field>,
    /// By their place in [`ADDRESS_TYPES`].
    pub addresses: Vec<Option<Field>>,
}

impl Config {
    pub fn parse(text: &str) -> Result<Self, Mistake> {
        let [
            url,
            credential,
            ca,
            records,
            paging,
            max_age,
            id,
            filter,
            matches,
            facts,
            labels,
            annotations,
            taints,
            provider,
        ] = Yaml::parse(text)?.fields("config", KEYS)?;
        let id =
            if is_unset(&id) { Yaml { value: Value::Text("record.id".into()), ..id } } else { id };
        Ok(Self {
            api: Api::parse(&url, &credential, &ca)?,
            paging: Paging::parse(&records, &paging)?,
            max_age: match max_age.text("maxAge")? {
                "" => DEFAULT_MAX_AGE,
                text => {
                    parse::duration(text).map_err(|why| max_age.mistake(why).within("`maxAge`"))?
                }
            },
            id: Field::parse(&id, "id", RECORD)?,
            filter: Field::optional(&filter, "filter", RECORD)?,
            matches: parse_matches(&matches)?,
            facts: section(&facts, "facts", |_| Ok(()))?,
            labels: section(&labels, "labels", names::check_key)?,
            annotations: section(&annotations, "annotations", names::check_key)?,
            taints: section(&taints, "taints", names::check_taint_key)?,
            provider: (!is_unset(&provider)).then(|| Provider::parse(&provider)).transpose()?,
        })
    }

    /// Refuses a config that cannot work in these roles, and warns of what they leave unused.
    pub fn check_roles(&self, roles: &[&str]) -> Result<Vec<String>, String> {
        let is_provider = roles.contains(&"instances") || roles.contains(&"lifecycle");
        let is_policy = roles.contains(&"policy");
        let sections = [&self.facts, &self.labels, &self.annotations, &self.taints];
        let problem = if is_provider && self.provider.is_none() {
            "it has a provider's role: add `provider` with an `idPrefix`, or set `roles: [policy]`"
        } else if is_provider && self.matches.iter().all(|(by, _)| *by == By::Serial) {
            "a Node has no serial until a provider reports it: match by something else too"
        } else if is_provider && !is_policy && !self.taints.is_empty() {
            "only a policy can set `taints`: add `policy` to its roles"
        } else if is_policy && !is_provider && sections.iter().all(|section| section.is_empty()) {
            "as a policy it needs `facts`, `labels`, `annotations` or `taints`; as a provider it \
             needs the roles `instances` and `lifecycle`"
        } else if is_policy && !is_provider && self.provider.is_some() {
            return Ok(vec!["`provider` has no effect without the role `instances`".to_owned()]);
        } else {
            return Ok(Vec::new());
        };
        Err(problem.to_owned())
    }
}

impl Provider {
    fn parse(yaml: &Yaml) -> Result<Self, Mistake> {
        let keys = ["idPrefix", "zone", "region", "instanceType", "running", "addresses"];
        let [prefix, zone, region, instance_type, running, addresses] =
            yaml.fields("provider", keys)?;
        let id_prefix = prefix.text("idPrefix")?;
        let has_scheme = id_prefix.split_once("://").is_some_and(|(scheme, _)| !scheme.is_empty());
        if !has_scheme || id_prefix.contains(|c: char| !c.is_ascii_graphic() || "'\"".contains(c)) {
            let advice = "`idPrefix` is the text before `id` in a provider ID, such as `netbox://`";
            return Err(prefix.mistake(advice));
        }
        let field =
            |yaml: &Yaml, key: &str| Field::optional(yaml, &format!("provider.{key}"), RECORD);
        let types = ADDRESS_TYPES.map(|(name, _)| name);
        let addresses = addresses.fields("addresses", types)?;
        let addresses = addresses.iter().zip(types);
        Ok(Self {
            id_prefix: id_prefix.to_owned(),
            zone: field(&zone, "zone")?,
            region: field(&region, "region")?,
            instance_type: field(&instance_type, "instanceType")?,
            running: field(&running, "running")?,
            addresses: addresses
                .map(|(yaml, name)| field(yaml, &format!("addresses.{name}")))
                .collect::<Result<_, _>>()?,
        })
    }
}

fn parse_matches(yaml: &Yaml) -> Result<Vec<(By, Field)>, Mistake> {
    let mut matches = Vec::new();
    for (by, yaml) in By::ALL.into_iter().zip(yaml.fields("match", By::ALL.map(By::name))?) {
        let field = Field::optional(&yaml, &format!("match.{}", by.name()), RECORD)?;
        matches.extend(field.map(|field| (by, field)));
    }
    if matches.is_empty() {
        let names = By::ALL.map(By::name).join(", ");
        return Err(yaml.mistake(format!("`match` needs at least one of {names}")));
    }
    Ok(matches)
}

fn section(
    yaml: &Yaml,
    name: &str,
    check_key: fn(&str) -> Result<(), String>,
) -> Result<Vec<(String, Field)>, Mistake> {
    let mut fields = Vec::new();
    for entry in yaml.entries(name)? {
        let title = format!("{name}.{}", shorten(&entry.key));
        let mistake = |why| Mistake::new(entry.line, why).within(&format!("`{title}`"));
        check_key(&entry.key).map_err(mistake)?;
        fields.push((entry.key.to_string(), Field::parse(&entry.value, &title, RECORD)?));
    }
    Ok(fields)
}
