//! Labels each node as spot or on-demand, and with the cloud tags that the config names.

use serde::Deserialize;
use wasm_ccm_sdk::{Description, Failure, Instance, Node, Outcome, Plugin, Policy};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Labels {
    /// The prefix of every label key.
    domain: String,
    /// The cloud's tags to copy.
    #[serde(default)]
    tags: Vec<String>,
}

impl Plugin for Labels {
    fn describe() -> Description {
        let summary = "Labels nodes with their capacity type and cloud tags";
        Description::new(env!("CARGO_PKG_NAME"), env!("CARGO_PKG_VERSION"), summary)
    }

    // `wasm_ccm_sdk::config::yaml` reads YAML too, but makes the component several times larger.
    fn new(config: &str) -> Result<Self, String> {
        serde_json::from_str(config)
            .map_err(|error| format!("the config must be JSON with `domain` and `tags`: {error}"))
    }
}

impl Policy for Labels {
    fn evaluate(&self, _node: &Node, instance: &Instance) -> Result<Outcome, Failure> {
        let key = |name: &str| format!("{}/{name}", self.domain);
        let capacity = if instance.spot { "spot" } else { "on-demand" };
        let mut outcome = Outcome::default().label(key("capacity"), capacity);
        for tag in &self.tags {
            match instance.fact(&format!("tags.{tag}")) {
                Some(value) if is_label_value(value) => outcome = outcome.label(key(tag), value),
                // One wrong label would cost the node all of this policy's labels.
                Some(_) => {
                    outcome.warnings.push(format!("the tag {tag} is not a valid label value"))
                }
                None => {}
            }
        }
        Ok(outcome)
    }
}

fn is_label_value(value: &str) -> bool {
    const PUNCTUATION: [char; 3] = ['-', '_', '.'];
    value.len() <= 63
        && value.trim_matches(PUNCTUATION) == value
        && value.chars().all(|c| c.is_ascii_alphanumeric() || PUNCTUATION.contains(&c))
}

wasm_ccm_sdk::export_plugin!(Labels: policy);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tag_that_is_no_label_value_gives_a_warning_instead() {
        let plugin = Labels::new(r#"{"domain": "example.com", "tags": ["team"]}"#).unwrap();
        let mut instance = Instance::new("example://1");
        instance.add_fact("tags.team", "R&D");
        let outcome = plugin.evaluate(&Node::new("w1"), &instance).unwrap();
        assert_eq!(outcome.labels, [("example.com/capacity".into(), "on-demand".into())]);
        assert_eq!(outcome.warnings, ["the tag team is not a valid label value"]);
    }
}
