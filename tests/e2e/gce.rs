//! The `gce` plugin in the real host, against the simulated Compute API.

pub mod balancers;
mod client;
mod cluster;
mod nodes;
mod takeover;

use wasm_ccm_sim::gce::Gce;

use crate::support::*;

const A: &str = "us-central1-a";
const B: &str = "us-central1-b";
const C: &str = "us-central1-c";
const ZONE_LABEL: &str = "topology.kubernetes.io/zone";

/// A host started by flag. `settings` are further lines for `gce.conf`.
fn gce_host<'a>(plane: &'a ControlPlane, gce: &Gce, settings: &str) -> HostBuilder<'a> {
    let config = gce.config() + settings;
    host(plane).cloud("gce", &config).env("GCE_METADATA_HOST", gce.metadata_host())
}

/// A key file that the simulator accepts.
async fn service_account_key(gce: &Gce) -> String {
    const NEW_KEY: &str = "\
from cryptography.hazmat.primitives import serialization as s
from cryptography.hazmat.primitives.asymmetric import rsa
key = rsa.generate_private_key(65537, 2048)
print(key.private_bytes(s.Encoding.PEM, s.PrivateFormat.PKCS8, s.NoEncryption()).decode())";
    gce.service_account_key(&python().args(["-c", NEW_KEY]).ok().await)
}
