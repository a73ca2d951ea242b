//! Which nodes a rule applies to.

use super::*;

fn selects(selector: &str) -> bool {
    !run(&rule(&format!("nodeSelector: {selector}, labels: {{a: b}}"))).unwrap().labels.is_empty()
}

#[test]
fn every_operator_handles_present_and_absent_keys() {
    for (key, operator, values, expected) in [
        ("platform", "In", "aws, metal", true),
        ("PLATFORM", "In", "metal", true),
        ("platform", "In", "Metal", false),
        ("platform", "NotIn", "aws", true),
        ("platform", "NotIn", "metal", false),
        ("instanceType", "In", "''", false),
        ("instanceType", "NotIn", "small", false),
        ("zone", "Exists", "", true),
        ("instanceType", "Exists", "", false),
        ("zone", "DoesNotExist", "", false),
        ("instanceType", "DoesNotExist", "", true),
        ("spot", "In", "false", true),
        ("spot", "Exists", "", true),
        ("instanceId", "Gt", "4199", true),
        ("instanceId", "Gt", "4200", false),
        ("instanceId", "Lt", "10000", true),
        ("instanceType", "Lt", "1", false),
        ("hostname", "Regexp", "'^web-.+$'", true),
        ("hostname", "Regexp", r"'^web-[\w]+$'", false),
        ("hostname", "Regexp", "7f", true),
        ("instanceType", "Regexp", "'.*'", false),
        ("tags.Team", "In", "shop", true),
        ("facts.rack", "In", "r12", true),
    ] {
        let test = format!("{{key: {key}, operator: {operator}, values: [{values}]}}");
        assert_eq!(selects(&format!("[{{matchExpressions: [{test}]}}]")), expected, "{test}");
    }
}

#[test]
fn one_term_must_hold_with_all_its_requirements() {
    let (yes, no) = ("{key: zone, operator: Exists}", "{key: zone, operator: DoesNotExist}");
    assert!(selects("[]"));
    assert!(!selects("[{matchExpressions: []}]"));
    assert!(!selects(&format!("[{{matchExpressions: [{yes}, {no}]}}]")));
    assert!(selects(&format!("[{{matchExpressions: [{no}]}}, {{matchExpressions: [{yes}]}}]")));
}

#[test]
fn a_machine_without_a_hostname_goes_by_its_node_name() {
    let config = rule(
        "nodeSelector: [{matchExpressions: [{key: hostname, operator: Regexp, values: [^gpu-]}]}], \
         labels: {host: '{{ .Hostname }}'}",
    );
    let outcome = run_on(&config, &Node::new("gpu-1"), &Instance::new("talos://metal/10.0.0.9"));
    assert_eq!(shown(&outcome.unwrap().labels), ["host=gpu-1"]);
}
