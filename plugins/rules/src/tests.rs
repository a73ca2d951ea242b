//! Tests through the plugin's own interface: a config and a node in, an outcome out.

mod expressions;
mod files;
mod mistakes;
mod outcomes;
mod selectors;
mod templates;

use wasm_ccm_sdk::{Instance, Node, Outcome, Plugin, Policy, value_of};

use crate::Rules;

fn node() -> Node {
    Node { labels: vec![("example.com/pool".into(), "blue".into())], ..Node::new("node-1") }
}

fn instance() -> Instance {
    let mut instance = Instance {
        region: Some("north".into()),
        zone: Some("north-2".into()),
        ..Instance::new("talos://metal/10.0.0.5")
    };
    for (key, value) in [
        ("platform", "metal"),
        ("hostname", "web-7f-edge"),
        ("instanceID", "4200"),
        ("skuNumber", "c4.large"),
        ("serialNumber", "ds=nocloud;i=105"),
        ("uuid", "0b7e-11aa"),
        ("tags.Team", "shop"),
        ("rack", "r12"),
    ] {
        instance.add_fact(key, value);
    }
    instance
}

fn run_on(config: &str, node: &Node, instance: &Instance) -> Result<Outcome, String> {
    Rules::new(config)?.evaluate(node, instance).map_err(|failure| failure.message)
}

fn run(config: &str) -> Result<Outcome, String> {
    run_on(config, &node(), &instance())
}

/// A config of one rule, on line 2.
fn rule(fields: &str) -> String {
    format!("transformations:\n- {{{fields}}}\n")
}

fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

/// What an annotation with this YAML as its value becomes.
fn annotation(value: &str) -> Result<Option<String>, String> {
    let outcome = run(&rule(&format!("annotations: {{a: {value}}}")))?;
    Ok(value_of(&outcome.annotations, "a").map(str::to_owned))
}

fn shown(pairs: &[(String, String)]) -> Vec<String> {
    pairs.iter().map(|(key, value)| format!("{key}={value}")).collect()
}

fn warnings(config: &str) -> Vec<String> {
    Rules::new(config).unwrap().setup().unwrap().warnings
}
