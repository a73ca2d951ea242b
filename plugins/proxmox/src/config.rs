//! The config file, in the Proxmox CCM's format. No message quotes a value that could be a secret.

use std::collections::BTreeMap;

use serde::Deserialize;
use wasm_ccm_sdk::config::{self, LABEL_VALUE_RULE, UnknownKeys, is_label_value, unknown_keys};
use wasm_ccm_sdk::{Credential, Endpoint};

use crate::addresses::Network;
use crate::api::Region;

pub struct Config {
    /// One per cluster, named after its region.
    pub endpoints: Vec<Endpoint>,
    /// Whether new provider IDs hold the UUID, as Cluster API's do.
    pub uuid_ids: bool,
    pub zone_from_ha_group: bool,
    /// By region, the hosts of each group that the config defines in place of the cluster's own.
    pub ha_groups: BTreeMap<String, HaGroups>,
    pub follow_migrations: bool,
    pub network: Network,
    pub warnings: Vec<String>,
}

pub type HaGroups = BTreeMap<String, Vec<String>>;

#[derive(Default, Deserialize)]
struct File {
    clusters: Option<Vec<Cluster>>,
    features: Option<Features>,
    #[serde(flatten)]
    unknown: UnknownKeys,
}

#[derive(Deserialize)]
struct Cluster {
    url: Option<String>,
    fallback_urls: Option<Vec<String>>,
    region: Option<String>,
    insecure: Option<bool>,
    ca: Option<String>,
    ca_file: Option<String>,
    token_id: Option<String>,
    token_id_file: Option<String>,
    token_secret: Option<String>,
    token_secret_file: Option<String>,
    username: Option<String>,
    password: Option<String>,
    password_file: Option<String>,
    ha_groups: Option<HaGroups>,
    #[serde(flatten)]
    unknown: UnknownKeys,
}

#[derive(Default, Deserialize)]
struct Features {
    provider: Option<String>,
    ha_group: Option<bool>,
    force_update_labels: Option<bool>,
    network: Option<NetworkFeatures>,
    #[serde(flatten)]
    unknown: UnknownKeys,
}

#[derive(Default, Deserialize)]
struct NetworkFeatures {
    mode: Option<String>,
    ipv6_support_disabled: Option<bool>,
    external_ip_cidrs: Option<String>,
    ip_sort_order: Option<String>,
    #[serde(flatten)]
    unknown: UnknownKeys,
}

const CLUSTER_KEYS: &[&str] = &[
    "url",
    "fallback_urls",
    "region",
    "insecure",
    "ca",
    "ca_file",
    "token_id",
    "token_id_file",
    "token_secret",
    "token_secret_file",
    "username",
    "password",
    "password_file",
    "ha_groups",
];
const FEATURE_KEYS: &[&str] = &["provider", "ha_group", "force_update_labels", "network"];
const NETWORK_KEYS: &[&str] =
    &["mode", "ipv6_support_disabled", "external_ip_cidrs", "ip_sort_order"];

impl Config {
    pub fn parse(text: &str) -> Result<Self, String> {
        config::refuse_foreign(text, &["proxmox", "rules"])?;
        let file: File = config::yaml(text)?;
        let mut warnings =
            unknown_keys("", &file.unknown, &["clusters", "features", "transformations"]);
        let clusters = file.clusters.unwrap_or_default();
        let endpoints = endpoints(&clusters, &mut warnings)?;
        let ha_groups = clusters.into_iter().filter_map(|it| it.region.zip(it.ha_groups)).collect();

        let mut features = file.features.unwrap_or_default();
        // The Proxmox CCM's manual shows them there, though it does not read them there either.
        for key in NETWORK_KEYS.iter().filter(|key| features.unknown.remove(**key).is_some()) {
            warnings.push(format!("`features.{key}` is ignored: move it under `features.network`"));
        }
        warnings.extend(unknown_keys("features.", &features.unknown, FEATURE_KEYS));
        let uuid_ids = match given(&features.provider) {
            None | Some("default") => false,
            Some("capmox") => true,
            // The Proxmox CCM does the same, and its chart once advised `proxmox`.
            Some(other) => {
                warnings.push(format!(
                    "features.provider is {other:?}, which counts as `default`: write that or `capmox`"
                ));
                false
            }
        };
        Ok(Self {
            endpoints,
            uuid_ids,
            zone_from_ha_group: features.ha_group == Some(true),
            ha_groups,
            follow_migrations: features.force_update_labels == Some(true),
            network: features.network.unwrap_or_default().check(&mut warnings)?,
            warnings,
        })
    }

    pub fn regions(&self) -> impl Iterator<Item = Region<'_>> {
        self.endpoints.iter().map(|endpoint| Region(&endpoint.name))
    }

    pub fn region(&self, name: &str) -> Option<Region<'_>> {
        self.regions().find(|region| region.0 == name)
    }
}

fn endpoints(clusters: &[Cluster], warnings: &mut Vec<String>) -> Result<Vec<Endpoint>, String> {
    let mut endpoints: Vec<Endpoint> = Vec::new();
    for (index, cluster) in clusters.iter().enumerate() {
        let place = format!("clusters[{index}]");
        warnings.extend(unknown_keys(&format!("{place}."), &cluster.unknown, CLUSTER_KEYS));
        let endpoint = cluster.endpoint().map_err(|problem| format!("{place}: {problem}"))?;
        if let Some(earlier) = endpoints.iter().position(|other| other.name == endpoint.name) {
            endpoints.remove(earlier);
            warnings.push(format!(
                "{place} replaces an earlier entry for the region {}: give each cluster its own \
                 region, and list further hosts of one cluster in `fallback_urls`",
                endpoint.name
            ));
        }
        endpoints.push(endpoint);
    }
    if endpoints.is_empty() {
        return Err("`clusters` is missing or empty: list each Proxmox cluster with its `url`, \
                    `region`, `token_id` and `token_secret`"
            .to_owned());
    }
    Ok(endpoints)
}

impl Cluster {
    fn endpoint(&self) -> Result<Endpoint, String> {
        let region = given(&self.region).ok_or("`region` is missing: choose a name for it")?;
        if !is_label_value(region) {
            return Err(format!("the region {region:?} cannot be a label: {LABEL_VALUE_RULE}"));
        }
        let mut urls = vec![base_url("url", given(&self.url).unwrap_or_default())?];
        for url in self.fallback_urls.iter().flatten() {
            urls.push(base_url("fallback_urls", url)?);
        }
        let endpoint = Endpoint::new(region, urls).credential(self.credential()?);
        match (source("ca", &self.ca, &self.ca_file)?, self.insecure == Some(true)) {
            (Some(_), true) => Err("`insecure: true` would ignore the CA: remove one".to_owned()),
            (Some(ca), false) => Ok(endpoint.option("ca", ca)),
            (None, true) => Ok(endpoint.option("insecure", "true")),
            (None, false) => Ok(endpoint),
        }
    }

    fn credential(&self) -> Result<Credential, String> {
        let id = source("token_id", &self.token_id, &self.token_id_file)?;
        let secret = source("token_secret", &self.token_secret, &self.token_secret_file)?;
        let password = source("password", &self.password, &self.password_file)?;
        match (id, secret, given(&self.username).zip(password)) {
            (Some(id), Some(secret), None) => {
                Ok(Credential::new("proxmox-token").secret("id", [id]).secret("secret", [secret]))
            }
            (None, None, Some((user, password))) => Ok(Credential::new("proxmox-password")
                .secret("username", [format!("value:{user}")])
                .secret("password", [password])),
            _ => Err("set either `token_id` and `token_secret`, or `username` and `password`; \
                      all but `username` may instead end in `_file` and name a file"
                .to_owned()),
        }
    }
}

impl NetworkFeatures {
    fn check(self, warnings: &mut Vec<String>) -> Result<Network, String> {
        warnings.extend(unknown_keys("features.network.", &self.unknown, NETWORK_KEYS));
        let asks_agent = match given(&self.mode) {
            None | Some("default") => false,
            Some("qemu" | "auto") => true,
            Some(other) => {
                return Err(format!(
                    "features.network.mode is {other:?}: use `default`, `qemu` or `auto`"
                ));
            }
        };
        let mut ignored = Vec::new();
        let mut ranges = |key: &str, list: &Option<String>| {
            let mut ranges = Vec::new();
            let entries = list.iter().flat_map(|list| list.split([',', ' ', '\t', '\n']));
            for entry in entries.filter(|entry| !entry.is_empty()) {
                match (entry.starts_with('!'), entry.trim_start_matches('!').parse()) {
                    (true, Ok(range)) => ignored.push(range),
                    (false, Ok(range)) => ranges.push(range),
                    (_, Err(_)) => warnings.push(format!(
                        "features.network.{key}: {entry:?} is skipped: write a range like 10.0.0.0/8"
                    )),
                }
            }
            ranges
        };
        let external = ranges("external_ip_cidrs", &self.external_ip_cidrs);
        let order = ranges("ip_sort_order", &self.ip_sort_order);
        let without_ipv6 = self.ipv6_support_disabled == Some(true);
        Ok(Network { asks_agent, without_ipv6, external, order, ignored })
    }
}

/// Charts write empty text for what is unset.
fn given(value: &Option<String>) -> Option<&str> {
    value.as_deref().filter(|text| !text.is_empty())
}

/// Where the host finds a value that is given inline or as a file.
fn source(
    key: &str,
    inline: &Option<String>,
    file: &Option<String>,
) -> Result<Option<String>, String> {
    match (given(inline), given(file)) {
        (Some(_), Some(_)) => Err(format!("set `{key}` or `{key}_file`, not both")),
        (Some(text), None) => Ok(Some(format!("value:{text}"))),
        (None, path) => Ok(path.map(|path| format!("file:{path}"))),
    }
}

fn base_url(key: &str, url: &str) -> Result<String, String> {
    let url = url.trim().trim_end_matches('/');
    match url.strip_prefix("https://").or_else(|| url.strip_prefix("http://")) {
        Some(rest) if rest.contains('/') => Ok(url.to_owned()),
        Some(_) => Ok(format!("{url}/api2/json")),
        None => Err(format!("`{key}` must be like https://pve.example:8006/api2/json")),
    }
}
