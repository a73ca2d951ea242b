//! What a joining Node and a kubelet's heartbeat cost, by the API server's audit log.

use wasm_ccm_harness::{AuditEntry, ControlPlane, NodeView};

use super::SETTLING;
use crate::Bench;
use crate::arena::{Arena, Cloud, node_name};
use crate::contender::{self, OURS};
use crate::report::Report;
use crate::targets::Bound;

const POLICY: &str = "transformations: [{name: all, labels: {team: bench}}]";
const FLAGS: [&str; 3] =
    ["--controllers=cloud-node,nodeipam", "--allocate-node-cidrs", "--cluster-cidr=10.0.0.0/9"];

pub async fn run(bench: &Bench, report: &mut Report) {
    let nodes = bench.args.few;
    let arena = Arena::on(ControlPlane::builder().audit().start().await, Cloud::Talos).await;
    let mut openings = arena.watch_openings().await;
    let host = contender::host(bench, &arena, bench.cache.path());
    // A name of its own, for the audit log.
    let host = host.identity(arena.plane.user(OURS, "system:masters"));
    let host = host.cloud("talos", POLICY).args(FLAGS).start();
    host.wait_ready().await;

    let counts = async || {
        tokio::time::sleep(SETTLING).await;
        let is_counted = |entry: &&AuditEntry| {
            entry.user == OURS && entry.is_write() && entry.resource.starts_with("nodes")
        };
        let writes = arena.plane.audit().iter().filter(is_counted).count() as f64;
        [writes, host.metrics().await.sum("wasm_ccm_plugin_calls_total", &[])]
    };
    let mut record = |cause: &str, before: [f64; 2], after: [f64; 2], most: &[f64]| {
        for (index, what) in ["Node writes", "plugin calls"].into_iter().enumerate() {
            let each = (after[index] - before[index]) / nodes as f64;
            let title = format!("talos: {what} per {cause}");
            report.add(&title, OURS, each);
            if let Some(most) = most.get(index) {
                report.target(&title, OURS, Bound::AtMost(*most));
            }
        }
    };

    let idle = counts().await;
    arena.join(0..nodes).await;
    openings.nth(nodes).await;
    let joined = counts().await;
    assert!(joined[0] > idle[0], "the audit log does not show the host's writes");
    record("joining Node, with IPAM and a policy", idle, joined, &[2.0]);

    for index in 0..nodes {
        let node = arena.plane.heartbeat(&node_name(index)).await;
        assert!(node.label("team").is_some() && !node.pod_cidrs().is_empty(), "{node:?}");
    }
    record("heartbeat", joined, counts().await, &[0.0, 0.0]);
}
