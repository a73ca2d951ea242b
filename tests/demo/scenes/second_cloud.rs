//! GCE machines join the same cluster, and a second provider takes them.

use wasm_ccm_harness::TestNode;
use wasm_ccm_sim::gce::{HOST_ZONE, PROJECT, Vm};

use crate::stage::Stage;
use crate::view;

const MACHINES: [(&str, &str); 2] = [("gce-1", "us-central1-b"), ("gce-2", "us-central1-c")];

pub async fn play(stage: &mut Stage) {
    view::heading("Two GCE machines join the same cluster, in different zones");
    let grant = format!(
        "gce:
  trust: [builtin:gce]
  roles: [instances, lifecycle]
  urls: [{}/compute/v1]
  credentials: [metadata:google]
  env: [GCE_METADATA_HOST]",
        stage.gce.url()
    );
    view::say("The running host gets a ConfigMap with `source: builtin:gce`, and this grant:\n");
    view::output(&grant);
    stage.grant(&grant).await;
    let Stage { plane, gce, .. } = &*stage;
    let place =
        format!("project-id = {PROJECT}\nlocal-zone = {HOST_ZONE}\nnetwork-name = default\n");
    plane.apply_plugin("gce", "source: builtin:gce", &(gce.config() + &place), None).await;
    plane.wait_event("gce", "PluginLoaded", "").await;

    for (name, zone) in MACHINES {
        let vm = gce.add(Vm::new(name, zone));
        plane.register(TestNode::new(name).ip(&vm.internal_ip)).await;
    }
    for (name, _) in MACHINES {
        plane.wait_open(name).await;
    }
    view::nodes(plane, &[view::PROVIDER_ID, view::ZONE, view::TYPE, view::TAINTS]).await;
    view::say("\n  One host, no restart, and each node was described by its own provider.");
}
