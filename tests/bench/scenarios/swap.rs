//! Changing plugins in a running host: how soon it shows, and what it leaves in memory.

use std::io::Write;
use std::time::Instant;

use flate2::Compression;
use flate2::write::GzEncoder;
use wasm_ccm_harness::{Host, eventually};

use super::settled_mebibytes;
use crate::Bench;
use crate::arena::{Arena, Cloud, node_name};
use crate::contender::{OURS, Pod};
use crate::report::Report;
use crate::sightings::Sightings;
use crate::targets::Bound;

const TALOS: &str = "source: builtin:talos";
const RULES: &str = "source: builtin:rules";
const GRANTS: &str = "\
grants:
  talos:
    trust: [any]
    roles: [instances, lifecycle]
    urls: ['https://127.0.0.1:*']
    credentials: [env-file:TALOSCONFIG]
    labels: [node.cloudprovider.kubernetes.io/*]
";

pub async fn run(bench: &Bench, report: &mut Report) {
    let [policy, unruly, talos] = ["capacity", "unruly", "talos"].map(|name| bench.component(name));
    let nodes = bench.args.few;
    let arena = Arena::start(Cloud::Talos).await;
    arena.plane.set_host_config(GRANTS).await;
    arena.plane.apply_plugin("talos", TALOS, "", None).await;
    let mut openings = arena.watch_openings().await;
    // With a cache of its own, since so much new code would push out what other runs need.
    let pod = Pod::new(bench, arena.plane.address());
    let host = pod.host(bench, &arena).host_config_map().start();
    arena.join(0..nodes).await;
    openings.nth(nodes).await;

    // The first version of each is loaded; the second replaces one that runs, and is timed.
    for (version, is_timed) in [("one", false), ("two", true)] {
        let mut record = |what: &str, most: f64, seconds: [f64; 2]| {
            for (reach, value) in ["the first Node", "every Node"].into_iter().zip(seconds) {
                if is_timed {
                    let title = format!("swap: {what} shows on {reach}, s");
                    report.add(&title, OURS, value);
                    report.target(&title, OURS, Bound::AtMost(most));
                }
            }
        };
        let config = format!("transformations: [{{name: all, labels: {{{version}: x}}}}]");
        let apply = arena.plane.apply_plugin("rules", RULES, &config, None);
        record("a new config", 1.0, time_until_shown(&arena, nodes, version, apply).await);

        let (config, code) = (format!(r#"{{"domain": "{version}.example"}}"#), never_seen(&policy));
        let apply = arena.plane.apply_plugin("capacity", "", &config, Some(&code));
        let label = format!("{version}.example/capacity");
        record("new Rust code", 3.0, time_until_shown(&arena, nodes, &label, apply).await);
    }

    let swaps = bench.args.swaps;
    let memory = format!("swap: resident memory over {swaps} swaps of the provider, MiB");
    report.add(&memory, "before", settled_mebibytes(&host).await);
    for swap in 1..=swaps {
        let config = format!("global: {{clusterName: v{swap}}}");
        let (manifest, config, code, result) = match swap % 4 {
            1 => ("", config, Some(never_seen(&talos)), "accepted"),
            2 => ("", config, Some(never_seen(&unruly)), "refused"),
            3 => (TALOS, config, None, "accepted"),
            _ => (TALOS, config.replace("global", "clusters"), None, "refused"),
        };
        let before = swap_count(&host, result).await;
        let apply = arena.plane.apply_plugin("talos", manifest, &config, code.as_deref());
        tokio::join!(apply, arena.join(nodes + swap - 1..nodes + swap));
        let is_judged = async || swap_count(&host, result).await > before;
        eventually(&format!("swap {swap} to be {result}"), is_judged).await;
        // The cluster keeps its size, so that only the swaps can add memory.
        openings.nth(nodes + swap).await;
        arena.plane.delete_node(&node_name(nodes + swap - 1)).await;
        if swap == swaps / 10 || swap % (swaps / 5) == 0 {
            report.add(&memory, &format!("after {swap}"), settled_mebibytes(&host).await);
        }
    }
    let [last, early] = [swaps, swaps / 10].map(|swap| format!("after {swap}"));
    report.ratio_target(&memory, [&last, &early], Bound::AtMost(1.05));
}

/// Seconds from sending `apply` until the first and the last Node have a label with this key.
async fn time_until_shown(arena: &Arena, nodes: usize, key: &str, apply: impl Future) -> [f64; 2] {
    let mut sightings = Sightings::watch(&arena.plane, key).await;
    let start = Instant::now();
    apply.await;
    [sightings.nth(1).await, sightings.nth(nodes).await].map(|time| (time - start).as_secs_f64())
}

async fn swap_count(host: &Host, result: &str) -> f64 {
    let labels = [("plugin", "talos"), ("result", result)];
    host.metrics().await.sum("wasm_ccm_plugin_swaps_total", &labels)
}

/// The component under a new digest, which the host has to compile from scratch, and in gzip.
fn never_seen(component: &[u8]) -> Vec<u8> {
    // A custom section (ID 0) of 13 bytes: a name of 4, and 8 random ones.
    let section = [&b"\x00\x0d\x04salt"[..], &fastrand::u64(..).to_le_bytes()].concat();
    let mut gzip = GzEncoder::new(Vec::new(), Compression::default());
    gzip.write_all(&[component, &section].concat()).expect("write to memory");
    gzip.finish().expect("write to memory")
}
