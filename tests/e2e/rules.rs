//! The `rules` plugin in the real host, given by flag and by ConfigMap.

use serde_json::json;
use wasm_ccm_sim::talos::Machine;

use crate::support::*;
use crate::talos_cluster::TalosCluster;

const WEB_ROLE: &str = "node-role.kubernetes.io/web";

const RULES: &str = r#"
global:
  clusterName: shop
transformations:
  - name: web
    nodeSelector:
      - matchExpressions:
          - key: hostname
            operator: Regexp
            values:
              - ^web-.+$
    labels:
      node-role.kubernetes.io/web: ""
      example.com/release: 1.10
      example.com/public: yes
  - name: gpu
    nodeSelector:
      - matchExpressions:
          - {key: hostname, operator: Regexp, values: [gpu-*]}
    labels:
      example.com/gpu: '{{ trimPrefix "gpu-" .Hostname }}'
"#;

const MACHINE_RULES: &str = r#"
  - when: instance.platform == 'aws'
    annotations:
      example.com/token: '{{ b64enc "~~~" }}'
    taints:
      example.com/site: '{{ .Zone }}:NoSchedule'
    platformMetadata:
      Zone: '{{ .Zone }}-edge'
      ProviderID: 'rack:///{{ .UUID }}'
      Spot: false
    features:
      publicIPDiscovery: true
  - when: "'example.com/odd' in node.labels"
    labels:
      example.com/broken: {cel: "'two words'"}
"#;

#[tokio::test]
async fn transformations_in_the_cloud_config_shape_a_node_before_it_opens() {
    let cluster = TalosCluster::start().await;
    let edge = Machine::new("edge-1").platform("aws").zone("z1").uuid("u-1").spot();
    let machines = [
        ("web-1", Machine::new("web-1")),
        ("gpu-1", Machine::new("gpu-1").hostname("")),
        ("gpu-2", Machine::new("gpu-2").without_metadata()),
        ("edge-1", edge.ip("203.0.113.7")),
        ("odd-1", Machine::new("odd-1")),
    ];
    let history = cluster.record_nodes().await;
    let saved_on_windows = format!("\u{feff}{RULES}{MACHINE_RULES}").replace('\n', "\r\n");
    let _host = cluster.host().cloud("talos", &saved_on_windows).start();
    for (number, (name, machine)) in (1..).zip(machines) {
        let ip = format!("10.0.0.{number}");
        cluster.talos.add(machine.ip(&ip));
        let node = TestNode::new(name).talos().ip(&ip);
        cluster
            .register(if name == "odd-1" { node.label("example.com/odd", "") } else { node })
            .await;
    }

    cluster.wait_open("web-1").await;
    let web = history.versions("web-1").await.into_iter().find(NodeView::is_open).unwrap();
    let labels = [WEB_ROLE, "example.com/release", "example.com/public", "example.com/gpu"];
    assert_eq!(labels.map(|key| web.label(key)), [Some(""), Some("1.10"), Some("yes"), None]);

    for (name, number) in [("gpu-1", "1"), ("gpu-2", "2")] {
        let gpu = cluster.wait_open(name).await;
        assert_eq!((gpu.label("example.com/gpu"), gpu.label(WEB_ROLE)), (Some(number), None));
    }

    let edge = cluster.wait_open("edge-1").await;
    assert_eq!(edge.provider_id(), Some("rack:///u-1"));
    assert_eq!(edge.label("topology.kubernetes.io/zone"), Some("z1-edge"));
    assert_eq!(edge.label("node.cloudprovider.kubernetes.io/lifecycle"), None);
    assert_eq!(edge.annotation("example.com/token"), Some("fn5+"));
    assert_eq!(edge.taint("example.com/site").unwrap().value.as_deref(), Some("z1"));
    assert!(edge.addresses().contains(&"ExternalIP=203.0.113.7".to_owned()), "{edge:?}");

    cluster.wait_event("odd-1", "WaitingForPolicy", "`two words` is not a valid value").await;
    assert!(!cluster.node("odd-1").await.is_open());
    cluster.patch_node("odd-1", json!({"metadata": {"labels": {"example.com/odd": null}}})).await;
    cluster.wait_open("odd-1").await;
}

#[tokio::test]
async fn rules_in_a_config_map_reach_existing_nodes_and_a_mistake_changes_nothing() {
    let cluster = TalosCluster::start().await;
    cluster.set_host_config(&format!("grants: {{team: {{labels: ['{WEB_ROLE}']}}}}")).await;
    let _host = cluster.host().cloud("talos", "").host_config_map().start();
    cluster.join("web-1").await;
    assert_eq!(cluster.wait_open("web-1").await.label(WEB_ROLE), None);

    let apply = async |rules: &str| {
        cluster.apply_plugin("team", "source: builtin:rules", rules, None).await;
    };
    apply(RULES).await;
    cluster.wait_label("web-1", WEB_ROLE, "").await;

    apply(&RULES.replace("operator: Regexp\n", "operator: Regex\n")).await;
    let refusal = "line 9: unknown operator `Regex`; did you mean `Regexp`?";
    cluster.wait_event("team", "PluginRefused", refusal).await;
    apply("[Global]\nmultizone = true\n").await;
    cluster.wait_event("team", "PluginRefused", "this looks like a gce.conf").await;
    assert_eq!(cluster.node("web-1").await.label("example.com/release"), Some("1.10"));

    apply(r#"{"transformations": [{"labels": {"example.com/release": 1.20}}]}"#).await;
    let web = cluster.wait_label("web-1", "example.com/release", "1.20").await;
    assert_eq!((web.label(WEB_ROLE), web.label("example.com/public")), (None, None));
}
