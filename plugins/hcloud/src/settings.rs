//! Settings, under the names of the Hetzner CCM's variables: from the config text, else the environment.

use std::collections::BTreeMap;
use std::time::Duration;

use wasm_ccm_sdk::parse::{self, Parsed};
use wasm_ccm_sdk::{Family, config, settings};

use crate::balancers;
use crate::robot::Robot;

const GENERAL: [&str; 11] = [
    "HCLOUD_ENDPOINT",
    "HCLOUD_NETWORK",
    "HCLOUD_NETWORK_ROUTES_ENABLED",
    "HCLOUD_INSTANCES_ADDRESS_FAMILY",
    "HCLOUD_INSTANCES_ZONE_LABEL_ENABLED",
    "HCLOUD_LOAD_BALANCERS_ENABLED",
    "ROBOT_ENABLED",
    "ROBOT_ENDPOINT",
    "ROBOT_CACHE_TIMEOUT",
    "ROBOT_RATE_LIMIT_WAIT_TIME",
    "ROBOT_FORWARD_INTERNAL_IPS",
];

/// Settings of the Hetzner CCM that have nothing to act on here.
const WITHOUT_EFFECT: [&str; 6] = [
    "HCLOUD_DEBUG",
    "HCLOUD_METRICS_ADDRESS",
    "HCLOUD_METRICS_ENABLED",
    "HCLOUD_NETWORK_DISABLE_ATTACHED_CHECK",
    "HCLOUD_SERVER_CACHE_MAX_AGE",
    "HCLOUD_SERVER_CACHE_MODE",
];

const SECRETS: [&str; 3] = ["HCLOUD_TOKEN", "ROBOT_USER", "ROBOT_PASSWORD"];

/// Every variable that the plugin reads.
pub fn variables() -> impl Iterator<Item = &'static str> {
    GENERAL.into_iter().chain(balancers::DEFAULTS.map(|(_, variable)| variable))
}

/// The config text, with the environment behind it.
pub struct Variables(BTreeMap<String, String>);

impl Variables {
    fn read(text: &str) -> Parsed<Self> {
        config::refuse_foreign(text, &[])?;
        // As text: by its YAML type, the network `1.10` would become `1.1`, and `no` `false`.
        let entries: BTreeMap<String, Option<String>> = config::yaml(text)?;
        entries.keys().try_for_each(|name| check_name(name))?;
        Ok(Self(
            entries.into_iter().map(|(name, value)| (name, value.unwrap_or_default())).collect(),
        ))
    }

    /// An empty value counts as unset, so the config can withdraw a variable.
    pub fn get<T>(&self, name: &str, parse: impl Fn(&str) -> Parsed<T>) -> Parsed<Option<T>> {
        let value = self.0.get(name).cloned().or_else(|| settings::env(name));
        let value = value.as_deref().map(str::trim).filter(|value| !value.is_empty());
        value.map(parse).transpose().map_err(|error| format!("{name}: {error}"))
    }

    fn flag(&self, name: &str, default: bool) -> Parsed<bool> {
        Ok(self.get(name, parse::yaml_boolean)?.unwrap_or(default))
    }

    fn url(&self, name: &str, default: &str) -> Parsed<String> {
        Ok(self.get(name, parse::text)?.unwrap_or_else(|| default.to_owned()))
    }
}

fn check_name(name: &str) -> Parsed<()> {
    if variables().chain(WITHOUT_EFFECT).any(|known| known == name) {
        return Ok(());
    }
    // Without a space after the colon, a token would be repeated as a part of its name.
    let (name, joined) =
        name.split_once([':', '=']).map_or((name, false), |(name, _)| (name, true));
    if SECRETS.contains(&name.trim_end_matches("_FILE")) {
        return Err(format!(
            "{name}: credentials do not belong in the config: set the variable on the host, \
             or bind it to a Secret under `secrets` in this plugin's grant"
        ));
    }
    if joined {
        return Err(format!("{name}: put a colon and a space before its value"));
    }
    let nearest = config::nearest(name, variables())
        .or_else(|| config::nearest(&format!("HCLOUD_{name}"), variables()));
    let hint = nearest.map(|known| format!("; did you mean `{known}`?")).unwrap_or_default();
    Err(format!("unknown setting `{name}`{hint}"))
}

pub struct Settings {
    pub url: String,
    /// The name or ID of the private network.
    pub network: Option<String>,
    pub routes: bool,
    pub balancers: bool,
    /// Which public addresses are published.
    pub families: &'static [Family],
    pub zone_label: bool,
    pub robot: Option<Robot>,
    pub variables: Variables,
}

impl Settings {
    pub fn read(config: &str) -> Parsed<Self> {
        let variables = Variables::read(config)?;
        let family = parse::choice(&["ipv4", "ipv6", "dualstack"]);
        let robot = Robot {
            url: variables.url("ROBOT_ENDPOINT", "https://robot-ws.your-server.de")?,
            cache_time: variables
                .get("ROBOT_CACHE_TIMEOUT", parse::duration)?
                .filter(|time| !time.is_zero())
                .unwrap_or(Duration::from_secs(300)),
            pause: variables
                .get("ROBOT_RATE_LIMIT_WAIT_TIME", parse::duration)?
                .unwrap_or_default(),
            forward_internal_ips: variables.flag("ROBOT_FORWARD_INTERNAL_IPS", true)?,
        };
        Ok(Self {
            url: variables.url("HCLOUD_ENDPOINT", "https://api.hetzner.cloud/v1")?,
            network: variables.get("HCLOUD_NETWORK", parse::text)?,
            routes: variables.flag("HCLOUD_NETWORK_ROUTES_ENABLED", true)?,
            balancers: variables.flag("HCLOUD_LOAD_BALANCERS_ENABLED", true)?,
            families: match variables.get("HCLOUD_INSTANCES_ADDRESS_FAMILY", family)? {
                Some("ipv6") => &[Family::Ipv6],
                Some("dualstack") => &[Family::Ipv4, Family::Ipv6],
                _ => &[Family::Ipv4],
            },
            zone_label: variables.flag("HCLOUD_INSTANCES_ZONE_LABEL_ENABLED", true)?,
            robot: variables.flag("ROBOT_ENABLED", false)?.then_some(robot),
            variables,
        })
    }

    /// The network whose routes are kept.
    pub fn routed_network(&self) -> Option<&str> {
        self.network.as_deref().filter(|_| self.routes)
    }

    pub fn warnings(&self) -> Vec<String> {
        let unused = WITHOUT_EFFECT.iter().filter(|name| self.variables.0.contains_key(**name));
        let mut warnings: Vec<_> = unused.map(|name| format!("{name} has no effect")).collect();
        if self.robot.is_some() && self.routed_network().is_some() {
            warnings.push(
                "Robot servers get no pod routes; if your CNI tunnels, set \
                 HCLOUD_NETWORK_ROUTES_ENABLED to false"
                    .to_owned(),
            );
        }
        warnings
    }
}
