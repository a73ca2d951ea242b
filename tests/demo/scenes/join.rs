//! Talos machines join, and the `talos` plugin initializes their Nodes.

use wasm_ccm_sim::talos::Machine;

use crate::stage::Stage;
use crate::view::{self, Column};

/// Name, address, zone and instance type.
const MACHINES: [(&str, &str, &str, &str); 3] = [
    ("cp-1", "10.0.0.11", "z01", "ug4.medium"),
    ("web-1", "10.0.0.21", "z02", "ug4.large"),
    ("db-1", "10.0.0.31", "z03", "um4.xlarge"),
];

const COLUMNS: [Column; 4] = [view::PROVIDER_ID, view::ZONE, view::TYPE, view::TAINTS];

pub async fn play(stage: &mut Stage) {
    view::heading("Three Talos machines join");
    for (index, (name, ip, zone, instance_type)) in MACHINES.into_iter().enumerate() {
        let provider_id = format!("openstack:///3f6c1a52-9d0e-4b7a-8c11-{:012}", index + 1);
        let machine = Machine::new(name).ip(ip).platform("openstack").provider_id(provider_id);
        stage.join(name, machine.zone(zone).instance_type(instance_type)).await;
    }
    view::say("Their kubelets register them tainted, so nothing is scheduled on them yet.");
    view::nodes(&stage.plane, &COLUMNS).await;

    view::heading("wasm-ccm starts, and its WebAssembly plugin asks each machine who it is");
    stage.start_host(&[]).await;
    for (name, ..) in MACHINES {
        stage.plane.wait_open(name).await;
    }
    view::nodes(&stage.plane, &COLUMNS).await;
}
