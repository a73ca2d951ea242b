//! Changing plugins while the host runs: trials, last good versions, plans and explanations.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use wasm_ccm_sim::talos::Fault;

use crate::fixtures;
use crate::support::*;
use crate::talos_cluster::{TALOS_GRANT, TalosCluster};

const TALOS: &str = "source: builtin:talos";
pub const RULES: &str = "source: builtin:rules";
const CLUSTER_NAME: &str = "node.cloudprovider.kubernetes.io/clustername";

pub fn rule(body: &str) -> String {
    format!("transformations:\n- name: test\n  {body}\n")
}

/// A cluster whose provider comes from a ConfigMap, with the open nodes `w1` and `w2`.
async fn running(host_config: &str) -> (TalosCluster, Host) {
    let cluster = TalosCluster::start().await;
    cluster.set_host_config(host_config).await;
    cluster.apply_plugin("talos", TALOS, "", None).await;
    let host = cluster.host().host_config_map().start();
    cluster.join_and_open("w1").await;
    cluster.join_and_open("w2").await;
    (cluster, host)
}

pub async fn status(plane: &ControlPlane, name: &str, state: &str) -> Value {
    eventually(&format!("{name} to be {state}"), async || {
        let list = plane.command(wasm_ccm()).args(["plugin", "list", "-o", "json"]).ok().await;
        let list: Vec<Value> = serde_json::from_str(&list).unwrap();
        list.into_iter().find(|plugin| plugin["name"] == name && plugin["state"] == state)
    })
    .await
}

pub async fn refusal(plane: &ControlPlane, name: &str) -> String {
    status(plane, name, "refused").await["error"].as_str().unwrap().to_owned()
}

#[tokio::test]
async fn the_last_good_version_outlives_a_bad_one_a_restart_and_a_rollback() {
    let (cluster, host) = running(&format!("{TALOS_GRANT}nodes: {{removalGrace: 1h}}")).await;
    cluster.apply_plugin("team", RULES, &rule("labels: {team: red, old: x}"), None).await;
    cluster.wait_label("w1", "team", "red").await;
    cluster.apply_plugin("team", RULES, &rule("labels: {team: blue}"), None).await;
    assert_eq!(cluster.wait_label("w1", "team", "blue").await.label("old"), None);

    cluster.apply_plugin("team", RULES, &rule("lables: {team: green}"), None).await;
    let event = cluster.wait_event("team", "PluginRefused", "line 3").await;
    assert!(event.contains("`labels`") && event.contains("keeps running"), "{event}");
    assert_eq!(status(&cluster, "team", "refused").await["running"], true);
    let state = [("plugin", "team"), ("state", "refused")];
    assert_eq!(host.metrics().await.get("wasm_ccm_plugin_state", &state), Some(1.0));

    host.terminate().await;
    let _host = cluster.host().host_config_map().start();
    cluster.join("w3").await;
    cluster.wait_label("w3", "team", "blue").await;

    // The first withdraws the refused version, and the second the last good one.
    let roll_back = || cluster.command(wasm_ccm()).args(["plugin", "rollback", "team"]).ok();
    status(&cluster, "team", "refused").await;
    roll_back().await;
    assert_eq!(cluster.node("w3").await.label("team"), Some("blue"));
    roll_back().await;
    cluster.wait_label("w3", "team", "red").await;
    status(&cluster, "team", "rolled-back").await;
    cluster.apply_plugin("team", RULES, &rule("labels: {team: green, only: x}"), None).await;
    cluster.wait_label("w1", "team", "green").await;

    cluster
        .apply_plugin("later", &format!("{RULES}\norder: 200"), &rule("labels: {team: gold}"), None)
        .await;
    cluster.wait_label("w1", "team", "gold").await;
    cluster.wait_event("w1", "KeyConflict", "later runs later and wins").await;

    // The label that follows the deletion shows that the host has seen the deletion.
    cluster.delete_plugin("team").await;
    cluster.apply_plugin("later", RULES, &rule("labels: {team: grey}"), None).await;
    assert_eq!(cluster.wait_label("w1", "team", "grey").await.label("only"), Some("x"));
    cluster.set_host_config(&format!("{TALOS_GRANT}nodes: {{removalGrace: 100ms}}")).await;
    cluster
        .wait_node("w1", "the deleted plugin's label to go", |node| node.label("only").is_none())
        .await;
    eventually("only two versions each to be saved, and none of a deleted plugin", async || {
        let saved = cluster
            .kubectl()
            .args(["get", "-n", NAMESPACE, "configmaps", "-o=name", "-l=wasm-ccm.io/kind=saved"])
            .ok()
            .await;
        saved.lines().filter_map(|name| name.split('.').next()).eq([
            "configmap/later",
            "configmap/later",
            "configmap/talos",
        ])
    })
    .await;
}

#[tokio::test]
async fn a_version_that_would_do_harm_is_refused_until_it_is_granted_or_forced() {
    let grants = TALOS_GRANT.replace("builtin:talos", "any");
    let (cluster, _host) = running(&grants).await;
    let history = cluster.record_nodes().await;

    const EVICT: &str = "taints: {drain: NoExecute}\n  keepTaints: true";
    cluster.apply_plugin("drain", RULES, &rule(EVICT), None).await;
    assert!(refusal(&cluster, "drain").await.contains("add \"drain\" to grants.drain.taints"));
    cluster.set_host_config(&format!("{grants}  drain: {{taints: [drain]}}")).await;
    let event = cluster.wait_event("drain", "PluginRefused", "evict pods from 2 of 2 nodes").await;
    assert!(history.all().await.iter().all(|node| node.taint("drain").is_none()));
    let annotation = event.rsplit(' ').next().unwrap();
    cluster.kubectl().args(["annotate", "-n", NAMESPACE, "configmap/drain", annotation]).ok().await;
    // Forcing skips the trial, not the guard.
    let held = cluster.wait_event("drain", "ChangeHeld", "held on 1 of them").await;
    cluster
        .command(wasm_ccm())
        .args(held.rsplit("wasm-ccm ").next().unwrap().split(' '))
        .ok()
        .await;
    for name in ["w1", "w2"] {
        cluster.wait_node(name, "the forced taint", |node| node.taint("drain").is_some()).await;
    }

    let fails_on_w2 = rule(r#"labels: {a: '{{ if eq .Hostname "w2" }}not valid{{ end }}'}"#);
    cluster.apply_plugin("drain", RULES, &fails_on_w2, None).await;
    assert!(refusal(&cluster, "drain").await.contains("fails on the node w2"));

    cluster.apply_plugin("talos", &format!("{TALOS}\nnodeSelector: pool=edge"), "", None).await;
    assert!(refusal(&cluster, "talos").await.contains("would disown the node w1"));
    cluster.apply_plugin("talos", "", "", Some(&fixtures::component("unruly").await)).await;
    assert!(refusal(&cluster, "talos").await.contains("calls the Ready node w1 gone"));

    let when_named =
        format!("when: node.labels[?'{CLUSTER_NAME}'].orValue('') == 'doom'\n  {EVICT}");
    cluster.apply_plugin("drain", RULES, &rule(&when_named), None).await;
    cluster.wait_node("w1", "the taint to go", |node| node.taint("drain").is_none()).await;
    cluster.apply_plugin("talos", TALOS, "global: {clusterName: doom}", None).await;
    assert!(refusal(&cluster, "talos").await.contains("would evict pods"));

    cluster.talos.inject(Fault::unavailable());
    cluster.apply_plugin("talos", TALOS, "global: {clusterName: next}", None).await;
    status(&cluster, "talos", "deferred").await;
    cluster.talos.clear_faults();
    cluster.wait_label("w1", CLUSTER_NAME, "next").await;

    // A grant that is taken away stops the running version too.
    cluster.set_host_config("").await;
    assert!(refusal(&cluster, "talos").await.contains("grants.talos.roles"));
    assert_eq!(status(&cluster, "talos", "refused").await["running"], false);
}

#[tokio::test]
async fn a_harmful_version_passes_neither_under_a_new_leader_nor_in_an_outage() {
    let (cluster, mut host) = running(TALOS_GRANT).await;
    cluster.apply_plugin("team", RULES, &rule("labels: {team: red}"), None).await;
    cluster.wait_label("w1", "team", "red").await;
    let invalid = rule("labels: {team: '{{ if .Hostname }}not valid{{ end }}'}");
    cluster.apply_plugin("team", RULES, &invalid, None).await;
    cluster.apply_plugin("talos", &format!("{TALOS}\nnodeSelector: pool=edge"), "", None).await;
    let wait_verdicts = async |host: &Host, verdict: &str| {
        for plugin in ["talos", "team"] {
            let labels = [("plugin", plugin), ("result", verdict)];
            eventually(&format!("{plugin} to be {verdict}"), async || {
                host.metrics().await.get("wasm_ccm_plugin_swaps_total", &labels)
            })
            .await;
        }
    };
    wait_verdicts(&host, "refused").await;

    for (fault, verdict) in [(None, "refused"), (Some(Fault::unavailable()), "deferred")] {
        host.terminate().await;
        fault.into_iter().for_each(|fault| cluster.talos.inject(fault));
        host = cluster.host().host_config_map().start();
        wait_verdicts(&host, verdict).await;
    }
    cluster.talos.clear_faults();
    cluster.join("w3").await;
    cluster.wait_label("w3", "team", "red").await;
}

/// The API server cannot reach this webhook, and answers 500 to every save.
const FAIL_SAVES: &str = "
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: fail-saves}
webhooks:
- name: fail.example.com
  admissionReviewVersions: [v1]
  sideEffects: None
  clientConfig: {service: {namespace: default, name: missing}}
  objectSelector: {matchLabels: {wasm-ccm.io/kind: saved}}
  rules: [{apiGroups: [''], apiVersions: [v1], operations: [CREATE], resources: [configmaps]}]
";

#[tokio::test]
async fn a_version_runs_only_once_it_is_saved_so_that_no_successor_undoes_it() {
    let (cluster, _host) = running(TALOS_GRANT).await;
    cluster.apply_plugin("team", RULES, &rule("labels: {team: red}"), None).await;
    cluster.wait_label("w1", "team", "red").await;
    cluster.kubectl().args(["apply", "-f", "-"]).stdin(FAIL_SAVES).ok().await;
    let probe = json!({"apiVersion": "v1", "kind": "ConfigMap",
        "metadata": {"name": "probe", "labels": {"wasm-ccm.io/kind": "saved"}}});
    eventually("the webhook to apply", async || {
        let create = cluster.kubectl().args(["create", "--dry-run=server", "-f", "-"]);
        create.stdin(probe.to_string()).run().await.stderr.contains("webhook")
    })
    .await;

    cluster.apply_plugin("team", RULES, &rule("labels: {team: blue}"), None).await;
    cluster.wait_event("team", "PluginDeferred", "cannot be saved").await;
    cluster.join("w3").await;
    assert_eq!(cluster.wait_open("w3").await.label("team"), Some("red"));
    cluster.kubectl().args(["delete", "-f", "-"]).stdin(FAIL_SAVES).ok().await;
    cluster.wait_label("w3", "team", "blue").await;
}

#[tokio::test]
async fn a_successor_whose_watches_are_behind_does_not_bring_back_an_older_version() {
    let (cluster, leader) = running(TALOS_GRANT).await;
    cluster.apply_plugin("team", RULES, &rule("labels: {team: red}"), None).await;
    cluster.wait_label("w1", "team", "red").await;
    let set_rights = async |resources: &[&str]| {
        let rules = json!([{"apiGroups": ["*"], "resources": resources, "verbs": ["*"]}]);
        let role = json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole",
            "metadata": {"name": "next"}, "rules": rules});
        cluster.kubectl().args(["apply", "-f", "-"]).stdin(role.to_string()).ok().await;
    };
    set_rights(&["*"]).await;
    let binding = "create clusterrolebinding next --clusterrole=next --user=next";
    cluster.kubectl().args(binding.split(' ')).ok().await;
    let proxy = Proxy::start(cluster.address()).await;
    let identity = cluster.user("next", "ccm").via(proxy.address());
    let next = cluster.host().host_config_map().identity(identity).start();
    next.wait_log("standing by").await;
    let running = [("plugin", "team"), ("state", "running")];
    let runs = async || next.metrics().await.get("wasm_ccm_plugin_state", &running) == Some(1.0);
    eventually("the standby to run the first version", runs).await;

    set_rights(&["nodes", "nodes/status", "leases", "events"]).await;
    eventually("its watches of ConfigMaps to fail", async || {
        proxy.cut();
        next.get("/readyz").await.body.matches("configmaps is forbidden").count() >= 2
    })
    .await;
    cluster.apply_plugin("team", RULES, &rule("labels: {team: blue}"), None).await;
    cluster.wait_label("w1", "team", "blue").await;
    let history = cluster.record_nodes().await;
    leader.terminate().await;
    next.wait_log("wait for a list of the plugins").await;

    set_rights(&["*"]).await;
    cluster.join("w3").await;
    assert_eq!(cluster.wait_open("w3").await.label("team"), Some("blue"));
    assert!(history.versions("w1").await.iter().all(|node| node.label("team") == Some("blue")));
}

#[tokio::test]
async fn a_provider_is_not_refused_for_a_difference_that_does_not_last() {
    let plane = ControlPlane::start().await;
    let unruly = fixtures::component("unruly").await;
    plane.set_host_config("grants: {cloud: {trust: [any], roles: [instances]}}").await;
    plane.apply_plugin("cloud", "", "stumble=first", Some(&unruly)).await;
    let host = host(&plane).host_config_map().start();
    plane.register(TestNode::new("w1")).await;
    plane.wait_open("w1").await;

    // Its first two answers are wrong, and one trial asks twice.
    plane.apply_plugin("cloud", "", "stumble=again", Some(&unruly)).await;
    let swaps = async |result| {
        host.metrics().await.sum("wasm_ccm_plugin_swaps_total", &[("result", result)])
    };
    eventually("a verdict", async || swaps("accepted").await + swaps("refused").await == 2.0).await;
    assert_eq!(swaps("refused").await, 0.0);
}

#[tokio::test]
async fn fifty_swaps_of_the_provider_leave_no_joining_node_out_or_wrongly_labelled() {
    let (cluster, host) = running(&TALOS_GRANT.replace("builtin:talos", "any")).await;
    let history = cluster.record_nodes().await;
    let unruly = fixtures::component("unruly").await;
    let mut good = BTreeSet::from([None]);
    for swap in 0..50 {
        let name = format!("v{swap}");
        let config = format!("global: {{clusterName: {name}}}");
        let (manifest, config, code, verdict) = match swap % 8 {
            0 => (TALOS.to_owned(), config.replace("global", "clusters"), None, "PluginRefused"),
            2 => (String::new(), config, Some(&unruly[..unruly.len() / 2]), "PluginRefused"),
            4 => (String::new(), config, Some(&unruly[..]), "PluginRefused"),
            6 => (format!("{TALOS}\nnodeSelector: none"), config, None, "PluginRefused"),
            _ => (TALOS.to_owned(), config, None, "PluginLoaded"),
        };
        let result = [
            ("plugin", "talos"),
            ("result", if verdict == "PluginLoaded" { "accepted" } else { "refused" }),
        ];
        let count = async || host.metrics().await.sum("wasm_ccm_plugin_swaps_total", &result);
        let (before, joining) = (count().await, format!("n{swap}"));
        tokio::join!(
            cluster.apply_plugin("talos", &manifest, &config, code),
            cluster.join(&joining)
        );
        eventually(&format!("swap {swap} to end as {verdict}"), async || count().await > before)
            .await;
        good.extend((verdict == "PluginLoaded").then_some(Some(name)));
    }
    for node in (0..50).map(|index| format!("n{index}")).chain(["w1".to_owned()]) {
        assert!(cluster.wait_label(&node, CLUSTER_NAME, "v49").await.is_open());
    }
    for node in history.all().await {
        assert!(good.contains(&node.label(CLUSTER_NAME).map(str::to_owned)), "{node:?}");
        assert_eq!(node.is_open(), node.provider_id().is_some(), "{node:?}");
    }
    host.assert_running();
}

#[tokio::test]
async fn a_plan_an_explanation_and_a_dry_run_show_the_effect_and_write_nothing() {
    let (cluster, _host) = running(TALOS_GRANT).await;
    cluster.apply_plugin("team", RULES, &rule("labels: {team: red, old: x}"), None).await;
    cluster.wait_label("w1", "team", "red").await;
    cluster.wait_label("w2", "team", "red").await;
    cluster.talos.inject(Fault::unavailable().on_machine("late"));
    cluster.join("late").await;
    cluster.wait_event("late", "WaitingForProvider", "talos").await;
    let history = cluster.record_nodes().await;
    let versions = history.all().await.len();

    let plan = |config: String| {
        let metadata = json!({"name": "team", "labels": {"wasm-ccm.io/plugin": "true"}});
        let map = json!({"kind": "ConfigMap", "metadata": metadata, "data": {"plugin.yaml": RULES, "config": config}});
        cluster.command(wasm_ccm()).args(["plan", "-f", "-"]).stdin(map.to_string())
    };
    let text = plan(rule("labels: {team: blue, host: '{{ .Hostname }}'}")).ok().await;
    let expected = "node w2\n  + label host = w2\n  - label old = x\n  ~ label team = red → blue\n\n2 of 3 nodes would change.";
    assert!(text.contains("would run") && text.contains(expected), "{text}");
    let refused = plan(rule("taints: {gpu: NoSchedule}\n  keepTaints: true")).run().await;
    assert!(
        !refused.status.success() && refused.stdout.contains("grants.team.taints"),
        "{}",
        refused.stdout
    );

    let explain = |node: &str| cluster.command(wasm_ccm()).args(["explain", node]);
    let text = explain("w1").ok().await;
    let has_line =
        |parts: [&str; 2]| text.lines().any(|line| parts.iter().all(|part| line.contains(part)));
    assert!(
        has_line(["w1 is initialized", "talos claims it"]) && has_line(["hostname", "w1"]),
        "{text}"
    );
    assert!(
        has_line(["team=red", "set by team"]) && has_line(["kubernetes.io/os", "set by others"]),
        "{text}"
    );
    let late: Value =
        serde_json::from_str(&explain("late").args(["-o", "json"]).ok().await).unwrap();
    assert!(late["notes"][0].as_str().unwrap().contains("the provider talos failed"), "{late}");
    assert!(explain("lame").fails().await.contains("did you mean late?"));

    // Beside the running host, and by flag as a Go CCM's replacement would be.
    let config = cluster.write_file("ccm.yaml", rule("labels: {node-role.kubernetes.io/web: ''}"));
    let as_host = |command: Cmd| {
        let flags = command.arg("--cloud-provider=talos").path_flag("--cloud-config", &config);
        flags
            .path_flag("--plugin-cache-dir", plugin_cache(BINARY))
            .env("TALOSCONFIG", cluster.dir().join("talosconfig"))
    };
    let text = as_host(cluster.command(wasm_ccm()).arg("--dry-run")).ok().await;
    assert!(text.contains("node w1\n  + label node-role.kubernetes.io/web = \"\""), "{text}");
    assert!(text.contains("node late\n  ! the provider talos failed"), "{text}");
    assert!(as_host(explain("w1").arg("--")).ok().await.contains("Not yet written"));
    assert_eq!(history.all().await.len(), versions);
    let left = cluster
        .kubectl()
        .args(["get", "-n", NAMESPACE, "configmaps", "-o=name", "-l=wasm-ccm.io/kind=query"])
        .ok()
        .await;
    assert_eq!(left, "");
}

#[tokio::test]
async fn a_node_stays_closed_through_a_failure_an_empty_provider_id_and_a_missing_required_policy()
{
    let plane = ControlPlane::start().await;
    let history = plane.record_nodes().await;
    plane
        .set_host_config(
            "grants: {cloud: {trust: [any], roles: [instances]}, must: {required: true}}",
        )
        .await;
    plane
        .apply_plugin("cloud", "", "stumble=yes", Some(&fixtures::component("unruly").await))
        .await;
    let _host = host(&plane).host_config_map().start();
    plane.register(TestNode::new("w1")).await;
    plane.wait_event("w1", "WaitingForProvider", "the first answer fails").await;
    plane.wait_event("w1", "WaitingForProvider", "an empty provider ID").await;
    plane.wait_event("w1", "WaitingForPolicy", "there is no ConfigMap must").await;
    assert_eq!(history.versions("w1").await.len(), 1);

    plane.apply_plugin("must", RULES, &rule("labels: {checked: 'yes'}"), None).await;
    let node = plane.wait_open("w1").await;
    assert_eq!((node.provider_id(), node.label("checked")), (Some("unruly://w1"), Some("yes")));
    assert_eq!(history.versions("w1").await.len(), 2);
}

#[tokio::test]
async fn an_edited_cloud_config_is_swapped_like_a_plugin_and_survives_a_failover() {
    let cluster = TalosCluster::start().await;
    let history = cluster.record_nodes().await;
    let edit = |body: &str| cluster.write_file("ccm.yaml", rule(body));
    let flags = [
        "--cloud-provider=talos".to_owned(),
        format!("--cloud-config={}", edit("taints: {a: NoSchedule}").display()),
    ];
    let leader = cluster.host().args(&flags).start();
    cluster.join_and_open("w1").await;
    let standby = cluster.host().args(&flags).start();
    standby.wait_ready().await;

    edit("lables: {team: red}");
    leader.wait_log("keeps running").await;
    cluster.join("w2").await;
    assert!(cluster.wait_open("w2").await.taint("a").is_some());

    edit("labels: {team: blue}");
    assert!(cluster.wait_label("w1", "team", "blue").await.taint("a").is_none());
    let loading = [("plugin", "transformations"), ("state", "loading")];
    eventually("the standby to hold the new file", async || {
        standby.metrics().await.get("wasm_ccm_plugin_state", &loading) == Some(1.0)
    })
    .await;
    let versions = history.versions("w1").await.len();
    leader.terminate().await;
    cluster.join("w3").await;
    assert_eq!(cluster.wait_open("w3").await.label("team"), Some("blue"));
    assert_eq!(history.versions("w1").await.len(), versions, "the new leader undid nothing");
}
