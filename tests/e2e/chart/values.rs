//! What the chart renders from its values, without a cluster.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use regex::Regex;
use serde_json::{Value, json};
use wasm_ccm::config::HostConfig;

use super::release::{chart, example};
use crate::support::*;

fn template(values: &str) -> Cmd {
    tool("helm")
        .args(["template", "wasm-ccm", "--namespace", NAMESPACE, "--values=-"])
        .arg(chart())
        .stdin(values)
}

async fn objects(command: Cmd) -> Vec<Value> {
    command
        .ok()
        .await
        .split("---\n")
        .skip(1)
        .map(|text| serde_saphyr::from_str(text).unwrap())
        .collect()
}

fn find<'a>(objects: &'a [Value], kind: &str, name: &str) -> &'a Value {
    let found =
        objects.iter().find(|object| object["kind"] == kind && object["metadata"]["name"] == name);
    found.unwrap_or_else(|| panic!("no {kind} {name} was rendered"))
}

#[tokio::test]
async fn every_example_renders_a_host_config_that_the_host_accepts() {
    for file in std::fs::read_dir(chart().join("examples")).unwrap() {
        let path = file.unwrap().path();
        let objects = objects(template(&std::fs::read_to_string(&path).unwrap())).await;
        let config =
            find(&objects, "ConfigMap", "wasm-ccm")["data"]["config.yaml"].as_str().unwrap();
        assert_eq!(HostConfig::parse(config).err(), None, "{}", path.display());
    }
}

#[test]
fn the_schema_has_exactly_the_fields_of_the_host_config() {
    /// The host lists its fields when it meets an unknown one.
    fn compare(schema: &Value, path: &[&str]) {
        let Some(fields) = schema["properties"].as_object() else { return };
        let config = path.iter().rev().fold(json!({"zzz": 0}), |inner, key| json!({*key: inner}));
        let error = HostConfig::parse(&config.to_string()).unwrap_err();
        let (_, expected) = error.split_once("use one of ").unwrap();
        // The chart fills in `grants` and `secrets` from other values.
        let known: BTreeSet<_> =
            expected.split(", ").filter(|name| !["grants", "secrets"].contains(name)).collect();
        assert_eq!(known, fields.keys().map(String::as_str).collect(), "{path:?}");
        for (name, field) in fields {
            compare(field, &[path, &[name.as_str()]].concat());
        }
    }
    let schema = std::fs::read_to_string(chart().join("values.schema.json")).unwrap();
    let schema: Value = serde_json::from_str(&schema).unwrap();
    compare(&schema["properties"]["hostConfig"], &[]);
    compare(&schema["definitions"]["grant"], &["grants", "a"]);
}

#[tokio::test]
async fn mistakes_are_refused_with_their_name() {
    for (values, advice) in [
        ("logVerbosity: 2", "logVerbosity"),
        ("provider: aws", "provider"),
        ("enabledControllers: [cloud-nodes]", "enabledControllers"),
        ("enabledControllers: [-route]", "no controller"),
        ("plugins: {a: {source: 'builtin:rules', grant: {label: [x]}}}", "label"),
        ("hostConfig: {lifecyle: {}}", "lifecyle"),
        ("hostConfig: {lifecycle: {gracePeriod: 60}}", "gracePeriod"),
        ("plugins: {Bad_Name: {source: 'builtin:rules'}}", "Bad_Name"),
        ("plugins: {a: {config: x}}", "--set-file plugins.a.code"),
        ("plugins: {a: {code: x, roles: [instances]}}", "plugins.a.grant.trust"),
        ("plugins: {a: {code: x, secrets: {'env:A': a/b}}}", "plugins.a.grant.trust"),
        ("extraArgs: [--controllers=route]", "enabledControllers"),
        ("provider: proxmox", "plugins.proxmox.config.clusters"),
        (
            "{provider: proxmox, plugins: {proxmox: {config: {clusters: [{token_secret: x}]}}}}",
            "in a ConfigMap",
        ),
        ("{existingConfigSecret: a, transformations: [{name: b}]}", "whole config"),
        (
            "image: {repository: registry.example/talos-cloud-controller-manager}",
            "another controller's image",
        ),
    ] {
        let error = template(values).fails().await;
        assert!(error.contains(advice), "{values}: {error}");
    }
}

#[tokio::test]
async fn rights_follow_the_enabled_controllers() {
    for (values, expected) in [
        ("enabledControllers: [cloud-node]", "nodes:patch nodes/status:patch"),
        ("enabledControllers: [node-ipam-controller]", "nodes:patch"),
        ("enabledControllers: [node-route-controller]", "nodes/status:patch"),
        ("enabledControllers: ['*', -cloud-node]", "nodes:patch nodes:delete"),
        ("provider: hcloud", "nodes:patch nodes:delete nodes/status:patch services/status:patch"),
        (
            "enabledControllers: [node-csr-approval]",
            "certificatesigningrequests/approval:update signers:approve",
        ),
    ] {
        let objects = objects(template(values)).await;
        let mut writes = Vec::new();
        for rule in find(&objects, "ClusterRole", "wasm-ccm:cluster")["rules"].as_array().unwrap() {
            let resource = rule["resources"][0].as_str().unwrap();
            let verbs = rule["verbs"].as_array().unwrap().iter().filter_map(Value::as_str);
            let verbs = verbs.filter(|verb| {
                !["get", "list", "watch", "create"].contains(verb) && resource != "events"
            });
            writes.extend(verbs.map(|verb| format!("{resource}:{verb}")));
        }
        assert_eq!(writes.join(" "), expected, "{values}");
    }
}

#[tokio::test]
async fn another_process_on_the_port_cannot_pass_the_startup_probe_and_then_fail_liveness() {
    let objects = objects(template("")).await;
    let pod = &find(&objects, "Deployment", "wasm-ccm")["spec"]["template"]["spec"];
    for probe in ["startupProbe", "livenessProbe"] {
        assert_eq!(pod["containers"][0][probe]["httpGet"]["path"], "/livez", "{probe}");
    }
}

#[tokio::test]
async fn plugin_values_change_nothing_in_the_pod_and_code_arrives_intact() {
    let code: Vec<u8> = (0..=255).collect();
    let encoded = BASE64_STANDARD.encode(&code);
    let scratch = Scratch::create();
    let values = "
        transformations: [{name: a}]
        hostConfig: {nodes: {updateTopology: true}}
        plugins: {raw: {secrets: {'env:TOKEN': inventory/token}, grant: {trust: [any], pullSecret: registry}}}";
    let command = template(values)
        .path_flag("--set-file=plugins.raw.code", scratch.write("raw", &code))
        .path_flag("--set-file=plugins.text.code", scratch.write("text", format!("{encoded}\n")));
    let (plain, extended) = (objects(template("")).await, objects(command).await);

    assert_eq!(find(&plain, "Deployment", "wasm-ccm"), find(&extended, "Deployment", "wasm-ccm"));
    for name in ["raw", "text"] {
        assert_eq!(find(&extended, "ConfigMap", name)["binaryData"]["plugin.wasm"], encoded);
    }
    let secrets = &find(&extended, "Role", "wasm-ccm:config")["rules"][1]["resourceNames"];
    assert_eq!(*secrets, json!(["inventory", "registry", "wasm-ccm-talos-secrets"]));
}

#[tokio::test]
async fn alerts_and_dashboard_are_valid_and_read_metrics_that_the_host_has() {
    let monitoring = "monitoring: {serviceMonitor: {enabled: true}, alerts: {enabled: true}, dashboard: {enabled: true}}";
    let objects = objects(template(&(example("talos") + monitoring))).await;
    assert_eq!(
        find(&objects, "ServiceMonitor", "wasm-ccm")["spec"]["endpoints"][0]["port"],
        "metrics"
    );
    let dashboard = find(&objects, "ConfigMap", "wasm-ccm-dashboard")["data"]["wasm-ccm.json"]
        .as_str()
        .unwrap();
    let dashboard: Value =
        serde_json::from_str(&dashboard.replace("$__rate_interval", "5m")).unwrap();

    // As recording rules, the panels' queries are checked too.
    let panels = dashboard["panels"].as_array().unwrap().iter();
    let queries =
        panels.map(|panel| json!({"record": "panel", "expr": panel["targets"][0]["expr"]}));
    let mut rules = find(&objects, "PrometheusRule", "wasm-ccm")["spec"].clone();
    rules["groups"]
        .as_array_mut()
        .unwrap()
        .push(json!({"name": "dashboard", "rules": queries.collect::<Value>()}));
    let (scratch, rules) = (Scratch::create(), rules.to_string());
    tool("promtool").args(["check", "rules"]).arg(scratch.write("rules.yaml", &rules)).ok().await;

    let selector = Regex::new(r"(\w+?)(_bucket)?\{job=").unwrap();
    let names: BTreeSet<_> =
        selector.captures_iter(&rules).map(|found| found[1].to_owned()).collect();
    assert!(names.len() > 10, "{names:?}");
    for name in names {
        // The metrics library adds `_total` itself.
        let pattern = format!("\"{}(_total)?\"", name.trim_end_matches("_total"));
        tool("grep").args(["-rqE", &pattern]).arg(repository().join("host/src")).ok().await;
    }
}
