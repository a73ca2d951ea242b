//! Labels each node as spot or on-demand, and with the cloud tags that the config names.

use serde::Deserialize;
use wasm_ccm_sdk::{Description, Failure, Instance, Node, Outcome, Plugin, Policy, config};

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

    fn new(_text: &str) -> Result<Self, String> {
        config::read().map_err(|error| format!("the config must have `domain` and `tags`: {error}"))
    }
}

impl Policy for Labels {
    fn evaluate(&self, _node: &Node, instance: &Instance) -> Result<Outcome, Failure> {
        let key = |name: &str| format!("{}/{name}", self.domain);
        let capacity = if instance.spot { "spot" } else { "on-demand" };
        let mut outcome = Outcome::default().label(key("capacity"), capacity);
        for tag in &self.tags {
            match instance.fact(&format!("tags.{tag}")) {
                Some(value) if config::is_label_value(value) => {
                    outcome = outcome.label(key(tag), value)
                }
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

wasm_ccm_sdk::export_plugin!(Labels: policy);

#[cfg(test)]
mod tests {
    use wasm_ccm_sdk::testing::FakeHost;

    use super::*;

    #[test]
    fn a_tag_that_is_no_label_value_gives_a_warning_instead() {
        FakeHost::install().config("domain: example.com\ntags:\n- team\n");
        let plugin = Labels::new("").unwrap();
        let mut instance = Instance::new("example://1");
        instance.add_fact("tags.team", "R&D");
        let outcome = plugin.evaluate(&Node::new("w1"), &instance).unwrap();
        assert_eq!(outcome.labels, [("example.com/capacity".into(), "on-demand".into())]);
        assert_eq!(outcome.warnings, ["the tag team is not a valid label value"]);
    }
}
