//! What was built, written or stored for the first release still works: the files in `tests/frozen`.
//!
//! If one of these tests fails, mend the host and leave those files as they are.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::Value;
use wasm_ccm_config::HostConfig;
use wasm_ccm_config::limits::Limits;
use wasm_ccm_sim::talos::Machine;

use crate::sandbox::{start, subject};
use crate::support::*;
use crate::talos_cluster::TalosCluster;

const HOST_CONFIG: &str = include_str!("../frozen/host-config.yaml");
const CAPACITY: &str = "example.com/capacity";

fn policy() -> Vec<u8> {
    wat::parse_str(include_str!("../frozen/policy.wat")).unwrap()
}

/// Each interface without comments and white space, by its package, version and name.
fn interfaces(wit: &str) -> BTreeMap<String, String> {
    let lines: Vec<_> = wit.lines().filter_map(|line| line.split("//").next()).collect();
    let package = lines.iter().find(|line| line.starts_with("package ")).unwrap();
    let interface = |item: &[&str]| {
        let start = item.iter().position(|line| line.starts_with("interface "))?;
        let body = item[start..].iter().flat_map(|line| line.split_whitespace()).collect();
        Some((format!("{package} {}", item[start]), body))
    };
    lines.split(|line| *line == "}").filter_map(interface).collect()
}

#[test]
fn no_released_interface_has_changed() {
    let mut present = BTreeMap::new();
    for file in repository().join("wit").read_dir().unwrap() {
        let path = file.unwrap().path();
        if path.extension() == Some("wit".as_ref()) {
            present.extend(interfaces(&std::fs::read_to_string(path).unwrap()));
        }
    }
    let mut released = interfaces(include_str!("../frozen/contract.wit"));
    released.extend(interfaces(include_str!("../frozen/config-json.wit")));
    released.extend(interfaces(include_str!("../frozen/secrets.wit")));
    released.extend(interfaces(include_str!("../frozen/service-notes.wit")));
    assert!(released.len() >= 18, "{:?}", released.keys());
    for (name, body) in &released {
        assert_eq!(present.get(name), Some(body), "{name} is frozen: add a new interface instead");
    }
}

#[tokio::test]
async fn a_policy_written_for_the_first_release_loads_and_answers() {
    let plugin = start("frozen", policy(), CAPACITY, "").await.unwrap();
    assert_eq!((&*plugin.description().name, &*plugin.description().version), ("frozen", "1.0.0"));
    assert_eq!((plugin.setup().batch_size, plugin.setup().concurrency), (100, 2));
    assert_eq!(plugin.exports().names(), ["policy"]);

    // A whole batch, which outgrows the component's first page of memory.
    let mut subjects = vec![subject(&"x".repeat(1000)); 100];
    subjects.iter_mut().step_by(3).for_each(|subject| subject.instance.spot = true);
    for (subject, outcome) in subjects.iter().zip(plugin.evaluate(&subjects).await.unwrap()) {
        let value = if subject.instance.spot { "spot" } else { "on-demand" };
        assert_eq!(outcome.unwrap().labels, [(CAPACITY.to_owned(), value.to_owned())]);
    }
}

/// The host refuses fields that it does not know, so this fails if any is renamed or dropped.
#[test]
fn a_host_config_of_the_first_release_keeps_its_meaning() {
    let config = HostConfig::parse(HOST_CONFIG).unwrap();
    let limits = Limits {
        deadline: Duration::from_secs(90),
        memory: 1 << 30,
        requests: 5,
        reply_size: 2 << 20,
        log_lines: 7,
        cache_size: 3 << 10,
    };
    assert_eq!(config.grant("unused").limits, limits);
    assert_eq!(config.lifecycle.confirm_after, Duration::from_millis(500));
    assert_eq!(config.nodes.removal_grace, Duration::from_secs(3600));
    assert_eq!((config.lifecycle.budget.percent, config.swap.max_no_execute_percent), (20, 50));
}

#[tokio::test]
async fn a_cluster_as_the_first_release_left_it_is_taken_over() {
    const MANAGED: &str = "wasm-ccm.io/managed";
    const RECORD: &str = r#"{"team":{"labels":["old"],"annotations":["old"],"taints":["example.com/old:NoSchedule"]}}"#;
    let cluster = TalosCluster::start().await;
    cluster.set_host_config(HOST_CONFIG).await;
    let apply = cluster.kubectl().args(["apply", "-n", NAMESPACE, "-f", "-"]);
    apply.stdin(include_str!("../frozen/plugins.yaml")).ok().await;
    cluster.apply_plugin("talos", "source: builtin:talos", "", None).await;
    cluster.apply_plugin("frozen", "", CAPACITY, Some(&policy())).await;
    let node = cluster.boot("w1", Machine::spot).initialized().annotation(MANAGED, RECORD);
    let node = node.label("old", "x").label("foreign", "x").annotation("old", "x");
    cluster.register(node.taint("example.com/old", "", "NoSchedule")).await;

    let _host = cluster.host().host_config_map().start();
    cluster.wait_label("w1", CAPACITY, "spot").await;
    cluster.wait_label("w1", "tier", "old").await;
    let node = cluster.wait_label("w1", "team", "blue").await;
    assert_eq!((node.label("old"), node.annotation("old")), (None, None));
    assert_eq!((node.taint("example.com/old"), node.label("foreign")), (None, Some("x")));

    eventually("the new leader to keep the rollback", async || {
        let list = cluster.command(wasm_ccm()).args(["plugin", "list", "-o", "json"]).ok().await;
        let list: Vec<Value> = serde_json::from_str(&list).unwrap();
        // The stored digest of the code is no real one, so another shows that this host wrote it.
        let is_rewritten = |it: &Value| !it["code"].as_str().unwrap_or("0000").ends_with("0000");
        list.iter()
            .any(|it| it["name"] == "tier" && it["state"] == "rolled-back" && is_rewritten(it))
    })
    .await;
}
