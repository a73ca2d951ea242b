//! What `gce.conf` says.

use wasm_ccm_sdk::config::{nearest, refuse_foreign};
use wasm_ccm_sdk::gcfg::{self, Entry};

use crate::names::{self, is_name, is_project, is_region, is_zone};

const KEYS: [&str; 19] = [
    "alpha-features",
    "api-endpoint",
    "container-api-endpoint",
    "local-zone",
    "multizone",
    "network-name",
    "network-project-id",
    "node-instance-prefix",
    "node-tags",
    "project-id",
    "projects",
    "regional",
    "regions",
    "secondary-range-name",
    "stack-type",
    "subnetwork-name",
    "token-body",
    "token-url",
    "zones",
];
const LISTS: [&str; 5] = ["alpha-features", "node-tags", "projects", "regions", "zones"];

#[derive(Default, PartialEq)]
pub struct Config {
    pub project: Option<String>,
    pub local_zone: Option<String>,
    pub network_project: Option<String>,
    /// A name or a link, as is `subnetwork`.
    pub network: Option<String>,
    pub subnetwork: Option<String>,
    pub multizone: Option<bool>,
    pub regional: bool,
    pub zones: Vec<String>,
    /// May hold `*`.
    pub regions: Vec<String>,
    /// Beside `project`.
    pub projects: Vec<String>,
    pub ipv6_first: bool,
    pub node_tags: Vec<String>,
    pub alpha_features: Vec<String>,
    pub token_url: Option<String>,
    pub token_body: Option<String>,
    pub api_endpoint: Option<String>,
    pub warnings: Vec<String>,
}

impl Config {
    pub fn parse(text: &str) -> Result<Self, String> {
        let entries =
            gcfg::parse(text).or_else(|error| refuse_foreign(text, &["gce"]).and(Err(error)))?;
        let mut config = Self::default();
        // Outside lists only a key's last value counts, so an earlier bad one is no error.
        for (index, entry) in entries.iter().enumerate() {
            let Entry { line, section, key, .. } = entry;
            if section != "global" {
                let warning = format!("line {line}: {key} is ignored: only [global] is read");
                config.warnings.push(warning);
            } else if let Err(problem) = config.set(entry) {
                let replaces = |later: &Entry| later.section == *section && later.key == *key;
                if LISTS.contains(&key.as_str()) || !entries.iter().skip(index + 1).any(replaces) {
                    return Err(format!("line {line}: {key} {problem}"));
                }
            }
        }
        Ok(config)
    }

    fn set(&mut self, entry: &Entry) -> Result<(), String> {
        const PROJECT: &str = "a project's ID or number";
        const ZONE: &str = "a zone such as us-central1-b";
        const URL: &str = "a URL that begins with https:// or http://";
        let value = entry.value.as_deref();
        match entry.key.as_str() {
            "project-id" => self.project = text(value, is_project, PROJECT)?,
            "network-project-id" => self.network_project = text(value, is_project, PROJECT)?,
            "local-zone" => self.local_zone = text(value, is_zone, ZONE)?,
            "network-name" => self.network = text(value, is_resource, "a name or its URL")?,
            "subnetwork-name" => self.subnetwork = text(value, is_resource, "a name or its URL")?,
            "api-endpoint" => self.api_endpoint = text(value, is_url, URL)?,
            "token-url" if value.is_some_and(|value| value.eq_ignore_ascii_case("nil")) => {
                self.token_url = Some("nil".into());
            }
            "token-url" => self.token_url = text(value, is_url, &format!("nil, or {URL}"))?,
            "token-body" => self.token_body = text(value, |_| true, "text")?,
            "multizone" => self.multizone = Some(entry.boolean()?),
            "regional" => self.regional = entry.boolean()?,
            "stack-type" => self.set_stack_type(entry.line, text(value, |_| true, "text")?),
            "node-tags" => list(&mut self.node_tags, value, is_name, "a network tag")?,
            "alpha-features" => list(&mut self.alpha_features, value, |_| true, "a name")?,
            "projects" => list(&mut self.projects, value, is_project, PROJECT)?,
            "zones" => list(&mut self.zones, value, is_zone, ZONE)?,
            "regions" => {
                let valid = |region: &str| region == "*" || is_region(region);
                list(&mut self.regions, value, valid, "a region such as us-central1, or *")?;
            }
            // Upstream's, and not needed here.
            "container-api-endpoint" | "node-instance-prefix" | "secondary-range-name" => {}
            key => {
                let hint = nearest(key, KEYS).map(|key| format!("; did you mean `{key}`?"));
                let (line, hint) = (entry.line, hint.unwrap_or_default());
                self.warnings.push(format!("line {line}: unknown key `{key}` is ignored{hint}"));
            }
        }
        Ok(())
    }

    fn set_stack_type(&mut self, line: usize, value: Option<String>) {
        self.ipv6_first = value.as_deref() == Some("IPV6");
        if !matches!(value.as_deref(), None | Some("IPV4" | "IPV4_IPV6" | "IPV6")) {
            let fix = "write IPV4, IPV4_IPV6 or IPV6";
            self.warnings
                .push(format!("line {line}: unknown stack-type, so IPv4 comes first: {fix}"));
        }
    }
}

fn is_url(text: &str) -> bool {
    text.starts_with("https://") || text.starts_with("http://")
}

fn is_resource(text: &str) -> bool {
    names::path_of(text).split('/').all(is_project)
}

/// An empty value means the default.
fn text(
    value: Option<&str>,
    valid: fn(&str) -> bool,
    form: &str,
) -> Result<Option<String>, String> {
    match value {
        None => Err("needs `=` and a value".into()),
        Some("") => Ok(None),
        Some(text) if valid(text) => Ok(Some(text.to_owned())),
        Some(text) if text.starts_with('\'') => Err("is in single quotes: use double ones".into()),
        Some(_) => Err(format!("must be {form}")),
    }
}

/// A repeated key appends and a bare one clears. No item can hold a comma, so commas split too.
fn list(
    items: &mut Vec<String>,
    value: Option<&str>,
    valid: fn(&str) -> bool,
    form: &str,
) -> Result<(), String> {
    let Some(value) = value else {
        items.clear();
        return Ok(());
    };
    for item in value.split([',', ' ']) {
        items.extend(text(Some(item), valid, form)?);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repeated_keys_replace_or_append() {
        let config = Config::parse(
            "[Global]\nProject-ID = Old\nproject-id = example.com:shop\nmultizone\nregional = Off\n\
             node-tags = a\nnode-tags\nnode-tags = b\nnode-tags = c, d\nlocal-zone =\ntoken-url = Nil",
        );
        let expected = Config {
            project: Some("example.com:shop".into()),
            multizone: Some(true),
            token_url: Some("nil".into()),
            node_tags: vec!["b".into(), "c".into(), "d".into()],
            ..Config::default()
        };
        assert!(config == Ok(expected));
    }

    #[test]
    fn what_is_not_understood_is_a_warning() {
        let config = Config::parse("[global]\nmultizones = true\n[globl]\nzones = x\n").unwrap();
        let expected = [
            "line 2: unknown key `multizones` is ignored; did you mean `multizone`?",
            "line 4: zones is ignored: only [global] is read",
        ];
        assert_eq!(config.warnings, expected);
    }

    #[test]
    fn every_suggested_key_is_known() {
        for key in KEYS {
            let config = Config::parse(&format!("[global]\n{key} ="));
            assert!(config.is_err() || config.unwrap().warnings.is_empty(), "{key}");
        }
    }

    #[test]
    fn a_bad_value_names_its_line_key_and_fix() {
        let marks = include_str!("../../proxmox/config-marks");
        wasm_ccm_sdk::testing::FakeHost::install().option("config-marks", marks);
        for (text, expected) in [
            ("[global]\nmultizone = maybe", "line 2: multizone must be true or false"),
            ("[global]\nproject-id", "line 2: project-id needs `=`"),
            ("[global]\nproject-id = 'shop'", "line 2: project-id is in single quotes"),
            ("[global]\nlocal-zone = us-central1", "line 2: local-zone must be a zone such as"),
            ("[global]\nregions = us-central1-b", "line 2: regions must be a region such as"),
            ("[global]\nzones = b\nzones = us-central1-b", "line 2: zones must be a zone"),
            ("[global]\nnetwork-name = a/../b", "line 2: network-name must be a name"),
            ("clusters:\n- url: x\n", "line 1: this looks like the config of the Proxmox CCM"),
        ] {
            let error = Config::parse(text).err().unwrap();
            assert!(error.starts_with(expected), "{error}");
        }
    }
}
