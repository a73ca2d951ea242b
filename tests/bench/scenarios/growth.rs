//! How the host's CPU grows with ten times the plugins, or the certificate requests.

use std::time::{Duration, Instant};

use futures::StreamExt;
use k8s_openapi::ByteString;
use k8s_openapi::api::certificates::v1::CertificateSigningRequest;
use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair};
use serde_json::json;
use wasm_ccm_harness::{NodeView, Signal, eventually, eventually_within};

use super::{SETTLING, record_growth};
use crate::Bench;
use crate::arena::{Arena, Cloud, WRITERS, node_ip, node_name};
use crate::contender;
use crate::report::Report;
use crate::targets::Bound;

const NODES: usize = 50;
const REQUESTS_PER_NODE: usize = 10;

pub async fn run(bench: &Bench, report: &mut Report) {
    let size = bench.args.plugins;
    let costs = [plugins(bench, size / 10, report).await, plugins(bench, size, report).await];
    let title = format!("growth: CPU for plugins on {NODES} Nodes, s");
    record_growth(report, &title, size, costs.map(|cost| cost.as_secs_f64()));

    let size = bench.args.requests;
    let costs = [requests(bench, size / 10).await, requests(bench, size).await];
    let title = "growth: CPU for open certificate requests, s";
    record_growth(report, title, size, costs.map(|cost| cost.as_secs_f64()));
}

/// From applying so many policies of one label each, until every Node has all their labels.
async fn plugins(bench: &Bench, count: usize, report: &mut Report) -> Duration {
    let arena = Arena::start(Cloud::Talos).await;
    let mut openings = arena.watch_openings().await;
    let host = contender::host(bench, &arena, bench.cache.path());
    let host = host.cloud("talos", "").arg("--plugin-namespace=kube-system").start();
    arena.join(0..NODES).await;
    openings.nth(NODES).await;
    tokio::time::sleep(SETTLING).await;

    let before = host.cpu_time();
    let apply = async |indices: std::ops::Range<usize>| {
        for index in indices {
            let config = format!("transformations: [{{labels: {{label-{index}: x}}}}]");
            let name = format!("policy-{index}");
            arena.plane.apply_plugin(&name, "source: builtin:rules", &config, None).await;
        }
    };
    apply(0..count / 2).await;
    let join = async {
        let start = Instant::now();
        arena.join(NODES..NODES + 1).await;
        openings.nth(NODES + 1).await - start
    };
    let ((), joined) = tokio::join!(apply(count / 2..count), join);
    let title = "growth: a Node joins while so many plugins load, s";
    report.add(title, &count.to_string(), joined.as_secs_f64());
    report.target(title, &count.to_string(), Bound::AtMost(2.0));
    for index in 0..=NODES {
        eventually("all labels", async || {
            let node = arena.plane.node(&node_name(index)).await;
            (0..count).all(|label| node.label(&format!("label-{label}")).is_some())
        })
        .await;
    }
    tokio::time::sleep(SETTLING).await;
    host.cpu_time() - before
}

/// From finding so many requests open at once, until all are approved.
async fn requests(bench: &Bench, count: usize) -> Duration {
    let (arena, nodes) = (Arena::start(Cloud::Talos).await, count.div_ceil(REQUESTS_PER_NODE));
    let mut openings = arena.watch_openings().await;
    let host = contender::host(bench, &arena, bench.cache.path()).cloud("talos", "");
    let host =
        host.args(["--controllers=cloud-node,node-csr-approval", "--leader-elect=false"]).start();
    arena.join(0..nodes).await;
    openings.nth(nodes).await;
    tokio::time::sleep(SETTLING).await;

    host.signal(Signal::STOP);
    let before = host.cpu_time();
    let ask = async |index| {
        let api = kube::Api::all(arena.plane.kubelet(&node_name(index)).client().await);
        for number in 0..REQUESTS_PER_NODE.min(count - index * REQUESTS_PER_NODE) {
            api.create(&Default::default(), &request(index, number)).await.expect("ask");
        }
    };
    futures::stream::iter(0..nodes).for_each_concurrent(WRITERS, ask).await;
    host.signal(Signal::CONT);
    let is_done = async || host.logs().matches("every name belongs to").count() >= count;
    eventually_within(Duration::from_secs(900), "all approvals", is_done).await;
    // Its Events follow the approvals, and cost CPU too.
    let is_idle = async || {
        let busy = host.cpu_time();
        tokio::time::sleep(Duration::from_secs(1)).await;
        host.cpu_time() == busy
    };
    eventually("the last Event", is_idle).await;
    host.cpu_time() - before
}

/// As the kubelet of this Node would make it.
fn request(index: usize, number: usize) -> CertificateSigningRequest {
    let mut params = CertificateParams::new([node_ip(index)]).expect("an IP address");
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, format!("system:node:{}", node_name(index)));
    params.distinguished_name.push(DnType::OrganizationName, "system:nodes");
    let pem = KeyPair::generate().and_then(|key| params.serialize_request(&key)?.pem());
    let spec = json!({
        "request": ByteString(pem.expect("sign a request").into_bytes()),
        "signerName": "kubernetes.io/kubelet-serving",
        "usages": ["digital signature", "server auth"],
    });
    let object = json!({"metadata": {"name": format!("csr-{index}-{number}")}, "spec": spec});
    serde_json::from_value(object).expect("a valid request")
}
