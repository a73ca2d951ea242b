//! What a rule's CEL expressions can read.

use std::sync::LazyLock;

use wasm_ccm_rule_language::expression::{Expression, Library, Scope, Value, Variable, map};
use wasm_ccm_rule_language::names;
use wasm_ccm_sdk::{AddressKind, Pairs};

use crate::facts::{self, Facts};

const NODE_FIELDS: [&str; 6] = ["name", "osImage", "labels", "annotations", "taints", "addresses"];
/// Beside those in [`facts::NAMES`].
const INSTANCE_MAPS: [&str; 2] = ["tags", "facts"];

pub fn parse(source: &str) -> Result<Expression, String> {
    static INSTANCE_FIELDS: LazyLock<Vec<&str>> =
        LazyLock::new(|| facts::NAMES.iter().map(|(_, name)| *name).chain(INSTANCE_MAPS).collect());
    let node = Variable { name: "node", fields: Some(&NODE_FIELDS) };
    let instance = Variable { name: "instance", fields: Some(&INSTANCE_FIELDS) };
    Expression::parse(source, &[node, instance])
}

pub fn scope<'a>(library: &'a Library, facts: &Facts) -> Scope<'a> {
    library.scope([("node", node(facts)), ("instance", instance(facts))])
}

fn node(facts: &Facts) -> Value {
    let node = facts.node;
    let pairs = |pairs: &Pairs| map(pairs.iter().map(|(key, value)| (&**key, &**value)));
    let taints = node.taints.iter().map(|taint| {
        let effect = names::effect_name(taint.effect);
        map([("key", &*taint.key), ("value", &*taint.value), ("effect", effect)])
    });
    let addresses = node.addresses.iter().map(|address| {
        let kind = match address.kind {
            AddressKind::Hostname => "Hostname",
            AddressKind::InternalIp => "InternalIP",
            AddressKind::ExternalIp => "ExternalIP",
            AddressKind::InternalDns => "InternalDNS",
            AddressKind::ExternalDns => "ExternalDNS",
        };
        map([("type", kind), ("address", &*address.value)])
    });
    map(NODE_FIELDS.into_iter().zip([
        node.name.as_str().into(),
        node.os_image.as_str().into(),
        pairs(&node.labels),
        pairs(&node.annotations),
        taints.collect::<Vec<_>>().into(),
        addresses.collect::<Vec<_>>().into(),
    ]))
}

fn instance(facts: &Facts) -> Value {
    let plain = facts::NAMES.map(|(_, name)| match name {
        facts::SPOT => (name, Value::Bool(facts.instance.spot)),
        _ => (name, facts.get(name).into()),
    });
    let maps = INSTANCE_MAPS.into_iter().zip([map(facts.tags()), map(facts.all())]);
    map(plain.into_iter().chain(maps))
}
