//! A signed release in a real registry, which is all that the nodes and Helm have.

use std::time::Duration;

use serde_json::json;
use wasm_ccm_harness::{Cmd, Registry, Scratch, tool};

use super::pods;
use crate::artifacts::{Artifacts, VERSION};
use crate::cluster::{Cluster, Options};
use crate::enclosure::script;
use crate::steps::step;

const PUBLISH_TIME: Duration = Duration::from_secs(10 * 60);

pub async fn install_from_the_registry_alone(artifacts: &Artifacts, options: Options) {
    let (registry, scratch) = (Registry::start().await, Scratch::create());
    let path = format!("{}/team", registry.host());
    step(&format!("Publishing a release to {path}, and verifying it"));
    let publish = Cmd::new(script("scenarios/publish.sh")).arg(&artifacts.binary);
    let publish = publish.args([VERSION, &path]).env("TMPDIR", scratch.path());
    publish.current_dir(scratch.path()).time_limit(PUBLISH_TIME).ok().await;

    let cluster = Cluster::start(artifacts, Options { images: Vec::new(), ..options }).await;
    pods::workload_waits_for_the_install(&cluster, &format!("oci://{path}/charts/wasm-ccm")).await;

    let tag = format!("{path}/wasm-ccm:{VERSION}");
    let digest = tool("oras").args(["resolve", "--plain-http", &tag]).ok().await;
    let image = format!("{tag}@{}", digest.trim());
    let pods = cluster.host_pods().await;
    assert_eq!(json!(pods[0].spec)["containers"][0]["image"], image);
    let manifest = scratch.path().join("files/wasm-ccm-hcloud.yaml");
    let manifest = std::fs::read_to_string(manifest).expect("read the published manifest");
    assert!(manifest.contains(&format!("image: \"{image}\"")), "{manifest}");
    step("The pods and the plain manifest name the signed image by its digest");
}
