//! What matching rules add up to.

use wasm_ccm_sdk::{Address, AddressKind, Effect};

use super::*;

const LIFECYCLE: &str = "node.cloudprovider.kubernetes.io/lifecycle";

#[test]
fn a_talos_ccm_config_that_uses_every_section_is_read_unchanged() {
    let config = r#"
global:
  PreferIPv6: false
transformations:
  - name: virtual
    nodeSelector:
      - matchExpressions:
          - {key: platform, operator: In, values: [nocloud]}
    labels:
      disks/class: "networked"
  - name: front
    nodeSelector:
      - matchExpressions:
          - {key: platform, operator: In, values: [metal]}
          - key: hostname
            operator: Regexp
            values:
              - ^web-[\w]+$
      - matchExpressions:
          - {key: hostname, operator: Regexp, values: [^web-.+-edge$]}
    annotations:
      inventory/id: "id-{{ .InstanceID }}"
      inventory/slot: '{{ regexFindString "^web-([a-z0-9]+)-(.*)$" .Hostname 1 }}'
    labels:
      node-role.kubernetes.io/web: ""
      example.com/capacity: "{{ if .Spot }}spot{{ else }}on-demand{{ end }}"
    taints:
      node.cloudprovider.kubernetes.io/disks: "local:NoSchedule"
    platformMetadata:
      Region: "{{ .Region }}-metal"
      Zone: "hall-3"
      InstanceType: "{{ .SKUNumber }}"
      ProviderID: "rack:///{{ .UUID }}"
    features:
      publicIPDiscovery: true
"#;
    let mut machine = instance();
    machine.other_addresses = vec![Address::new(AddressKind::ExternalIp, "203.0.113.4")];
    let outcome = run_on(config, &node(), &machine).unwrap();
    assert_eq!(shown(&outcome.annotations), ["inventory/id=id-4200", "inventory/slot=7f"]);
    assert_eq!(
        shown(&outcome.labels),
        ["example.com/capacity=on-demand", "node-role.kubernetes.io/web="]
    );
    let [wanted] = &outcome.taints[..] else { panic!("{:?}", outcome.taints) };
    assert_eq!((&*wanted.taint.value, wanted.taint.effect), ("local", Effect::NoSchedule));
    assert_eq!(
        [outcome.region, outcome.zone, outcome.instance_type, outcome.provider_id]
            .map(Option::unwrap),
        ["north-metal", "hall-3", "c4.large", "rack:///0b7e-11aa"]
    );
    assert_eq!(outcome.addresses[0].value, "203.0.113.4");
    assert_eq!(warnings(config), [""; 0]);

    machine.add_fact("platform", "nocloud");
    machine.add_fact("hostname", "db-1");
    let outcome = run_on(config, &node(), &machine).unwrap();
    assert_eq!(shown(&outcome.labels), ["disks/class=networked"]);
    assert!(outcome.addresses.is_empty() && outcome.zone.is_none());
}

#[test]
fn later_rules_win_but_see_the_facts_from_before_the_first() {
    let outcome = run("transformations:
- {labels: {a: first, b: first}, platformMetadata: {zone: ' moved ', instanceid: x}}
- {labels: {a: '{{ .Zone }}'}, platformMetadata: {REGION: ''}}")
    .unwrap();
    assert_eq!(shown(&outcome.labels), ["a=north-2", "b=first"]);
    assert_eq!((outcome.zone, outcome.region), (Some("moved".into()), Some(String::new())));
    assert_eq!(shown(&outcome.facts), ["instanceID=x"]);
}

#[test]
fn taints_are_rendered_and_kept_only_on_request() {
    let outcome = run("transformations:
- {taints: {a: '{{ .Zone }}:NoExecute'}}
- {taints: {b: PreferNoSchedule}, keepTaints: true}")
    .unwrap();
    let taints = outcome.taints.iter().map(|w| (&*w.taint.value, w.taint.effect, w.keep));
    assert_eq!(
        taints.collect::<Vec<_>>(),
        [("north-2", Effect::NoExecute, false), ("", Effect::PreferNoSchedule, true)]
    );
}

#[test]
fn spot_sets_or_withdraws_the_lifecycle_label() {
    let spot = run(&rule("platformMetadata: {Spot: true}")).unwrap();
    assert_eq!(value_of(&spot.labels, LIFECYCLE), Some("spot"));
    assert_eq!(run(&rule("platformMetadata: {Spot: false}")).unwrap().dropped_labels, [LIFECYCLE]);
    let own = run(&rule(&format!("platformMetadata: {{Spot: no}}, labels: {{{LIFECYCLE}: own}}")));
    let own = own.unwrap();
    assert_eq!((value_of(&own.labels, LIFECYCLE), own.dropped_labels.len()), (Some("own"), 0));
}

#[test]
fn an_empty_provider_id_holds_back_only_a_node_that_has_none() {
    let config = rule("platformMetadata: {ProviderID: '{{ .Version }}'}");
    assert!(run(&config).unwrap_err().contains("`ProviderID` is empty"));
    let known = Node { provider_id: Some("rack:///1".into()), ..node() };
    assert_eq!(run_on(&config, &known, &instance()).unwrap().provider_id, None);
}

#[test]
fn discovery_publishes_one_address_for_each_family_that_has_none() {
    let external = |ip| Address::new(AddressKind::ExternalIp, ip);
    let mut machine = instance();
    machine.addresses =
        vec![external("203.0.113.1"), Address::new(AddressKind::InternalIp, "2001:db8::1")];
    machine.other_addresses = vec![Address::new(AddressKind::InternalIp, "fd00::1")];
    machine
        .other_addresses
        .extend(["203.0.113.2", "2001:db8::1", "2001:db8::2", "2001:db8::3"].map(external));
    let outcome = run_on(&rule("features: {publicIPDiscovery: yes}"), &node(), &machine).unwrap();
    assert_eq!(outcome.addresses.iter().map(|a| &*a.value).collect::<Vec<_>>(), ["2001:db8::2"]);
}
