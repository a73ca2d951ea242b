//! CEL conditions and values.

use super::*;

fn value(expression: &str) -> Result<Option<String>, String> {
    annotation(&format!("{{cel: {}}}", quoted(expression)))
}

#[test]
fn values_reach_the_node_and_its_machine() {
    for (expression, expected) in [
        ("node.labels['example.com/pool'] + '-' + instance.zone", Some("blue-north-2")),
        ("instance.spot ? 'spot' : 'on-demand'", Some("on-demand")),
        ("instance.hostname.split('-')[1].upperAscii()", Some("7F")),
        ("instance.hostname.find('[0-9]+')", Some("7")),
        ("instance.hostname.matches('^web-') && matches(node.name, '1$')", Some("true")),
        ("int(instance.instanceID) / 100", Some("42")),
        ("has(instance.tags.Team) && instance.facts.rack == 'r12'", Some("true")),
        (
            "node.taints.exists(t, t.effect == 'NoExecute') || size(node.addresses) > 0",
            Some("false"),
        ),
        ("node.labels[?'missing'].orValue('none')", Some("none")),
        ("instance.tags.?Team", Some("shop")),
        ("node.labels[?'missing']", None),
        ("instance.spot ? 'spot' : null", None),
        ("labelValue(' Rack 12 (east)/b_1. ')", Some("Rack-12-east-b_1")),
        ("labelValue(instance.tags.?Team) + labelValue(7)", Some("shop7")),
        ("labelValue(instance.tags.?missing)", None),
    ] {
        assert_eq!(value(expression), Ok(expected.map(str::to_owned)), "{expression}");
    }
}

#[test]
fn a_label_value_loses_no_letter() {
    assert!(value("labelValue('Zürich')").unwrap_err().contains("letters outside ASCII"));
}

#[test]
fn a_value_built_from_a_map_is_the_same_every_time() {
    let keys = "{'f': 1, 'c': 1, 'a': 1, 'e': 1, 'b': 1, 'g': 1, 'd': 1}.map(key, key).join('')";
    assert_eq!(value(keys), Ok(Some("abcdefg".into())));
}

#[test]
fn nested_macros_stop_at_their_limit_of_steps() {
    let nested = |depth: usize| {
        format!("{}true{}", "[0,1,2,3,4,5,6,7,8,9].all(x, ".repeat(depth), ")".repeat(depth))
    };
    assert_eq!(value(&nested(4)), Ok(Some("true".into())));
    for expression in [nested(12), format!("{} || true", nested(6))] {
        let error = value(&expression).unwrap_err();
        assert!(error.contains("over 100000 steps"), "{error}");
    }
}

#[test]
fn a_condition_narrows_the_selector() {
    let applies = |operator: &str, when: &str| {
        let selector = format!("[{{matchExpressions: [{{key: zone, operator: {operator}}}]}}]");
        let fields = format!("nodeSelector: {selector}, when: {}, labels: {{a: b}}", quoted(when));
        !run(&rule(&fields)).unwrap().labels.is_empty()
    };
    assert!(applies("Exists", "'example.com/pool' in node.labels"));
    assert!(!applies("Exists", "instance.spot"));
    assert!(!applies("DoesNotExist", "node.labels['not evaluated'] == ''"));
}

#[test]
fn cel_is_not_set_up_for_rules_without_it() {
    let rules = Rules::new(&rule("labels: {a: '{{ .Zone }}'}")).unwrap();
    rules.evaluate(&node(), &instance()).unwrap();
    assert!(std::cell::LazyCell::get(&rules.library).is_none());
}
