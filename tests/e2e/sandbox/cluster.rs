//! In a running host, bad plugins are refused while the others and the nodes go on.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;

use super::server::Server;
use crate::fixtures;
use crate::support::*;
use crate::talos_cluster::{TALOS_GRANT, TalosCluster};

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[tokio::test]
async fn bad_plugins_are_reported_while_nodes_and_good_plugins_go_on() {
    let (cluster, code) = tokio::join!(TalosCluster::start(), fixtures::component("unruly"));
    cluster.set_host_config(&format!("{TALOS_GRANT}  spin: {{limits: {{deadline: 6s}}}}\n")).await;
    cluster.apply_plugin("talos", "source: builtin:talos", "", None).await;
    cluster.apply_plugin("good", "order: 200", "do=flood\nvalue=good", Some(&gzip(&code))).await;
    let host = cluster.host().host_config_map().start();
    cluster.join("early").await;
    cluster.wait_label("early", "example.com/unruly", "good").await;

    let bomb = [gzip(&code), gzip(&vec![0; 1 << 20]).repeat(80)].concat();
    let other_world = wat::parse_str("(component)").unwrap();
    let bad: [(&str, &str, &[u8], &str); 12] = [
        ("spin", "do=spin", &code, "computed for over"),
        ("grow", "do=grow", &code, "grants.grow.limits.memory"),
        ("recurse", "do=recurse", &code, "recursed too deeply"),
        ("panic", "do=panic", &code, "purpose"),
        ("huge", "do=output 20000000", &code, "more output than 16Mi"),
        ("invalid", "do=label not a key", &code, "not a key"),
        ("reserved", "do=label kubernetes.io/role", &code, "grants.reserved.labels"),
        ("taint", "do=taint evict", &code, "grants.taint.taints"),
        ("endpoint", "url=https://inventory.invalid", &code, "grants.endpoint.urls"),
        ("truncated", "", &code[..code.len() / 2], "not a valid component"),
        ("other-world", "", &other_world, "not a plugin for this host"),
        ("bomb", "", &bomb, "larger than 64Mi"),
    ];
    for (name, config, code, _) in bad {
        cluster.apply_plugin(name, "", config, Some(code)).await;
    }
    cluster.join("late").await;
    for (name, _, _, reason) in bad {
        cluster.wait_event(name, "PluginRefused", reason).await;
    }

    cluster.wait_open("late").await;
    for name in ["early", "late"] {
        let node = cluster.wait_label(name, "example.com/unruly", "good").await;
        assert!(node.taint("evict").is_none() && node.label("kubernetes.io/role").is_none());
    }
    host.assert_running();
    let log = host.logs();
    assert!(log.contains("flood 99 ") && !log.contains("flood 100 ") && !log.contains('\x1b'));
    assert!(log.contains("grants.good.limits.logLines"));

    // Both would loop for hours, one while it loads and one in its trial.
    let patient = "{limits: {deadline: 10h}}";
    let grants = format!("{TALOS_GRANT}  loading: {patient}\n  on-trial: {patient}\n");
    for (name, ..) in bad {
        cluster.delete_plugin(name).await;
    }
    cluster.set_host_config(&grants).await;
    for (name, config) in [("loading", "at-load=spin"), ("on-trial", "do=spin")] {
        cluster.apply_plugin(name, "", config, Some(&code)).await;
    }
    cluster.apply_plugin("good", "order: 200", "value=edited", Some(&code)).await;
    cluster.wait_label("early", "example.com/unruly", "edited").await;
}

#[tokio::test]
async fn a_batch_that_spent_requests_is_not_halved_and_repeated() {
    let (cluster, code) = tokio::join!(TalosCluster::start(), fixtures::component("unruly"));
    let server = Server::start(|_| http::Response::new(String::new())).await;
    let grant = format!("{{trust: [any], urls: ['{}'], limits: {{requests: 100}}}}", server.url);
    cluster.set_host_config(&format!("{TALOS_GRANT}  pages: {grant}\n  crash: {grant}\n")).await;
    cluster.apply_plugin("talos", "source: builtin:talos", "", None).await;
    let _host = cluster.host().host_config_map().start();
    for name in ["w1", "w2", "w3", "w4"] {
        cluster.join_and_open(name).await;
    }

    for (name, deed, reason, requests) in [
        ("pages", "pages", "more than 100 requests", 100),
        ("crash", "get-and-panic", "crashed", 1),
    ] {
        let config = format!("url={}\nbatch=4\ndo={deed} {name}", server.url);
        cluster.apply_plugin(name, "", &config, Some(&code)).await;
        cluster.wait_event(name, "PluginRefused", reason).await;
        assert_eq!(server.seen().iter().filter(|seen| seen.contains(name)).count(), requests);
        cluster.delete_plugin(name).await;
    }
}
