//! Fills the history from etcd, the audit log, the simulators and the replicas' probes.

mod audit;
mod clouds;
mod probes;
mod snapshot;
mod store;

use std::convert::Infallible;

pub use self::audit::policy as audit_policy;
pub use self::snapshot::take as snapshot;
use crate::history::Time;
use crate::settings::REPLICAS;
use crate::world::{World, pause};

pub async fn run(world: &World) -> Infallible {
    let logs = async {
        let (mut audit, mut clouds) = (audit::Reader::open(world), clouds::Reader::default());
        loop {
            audit.read(world);
            clouds.read(world);
            pause(0.1).await;
        }
    };
    let probes = (0..REPLICAS.len()).map(|replica| Box::pin(probes::run(world, replica)));
    tokio::select! {
        never = logs => never,
        never = store::follow(world) => never,
        (never, ..) = futures::future::select_all(probes) => never,
    }
}

/// Reads a timestamp of the Kubernetes API.
fn time_of(text: &serde_json::Value) -> Time {
    let time: jiff::Timestamp = text.as_str().unwrap_or_default().parse().expect("a timestamp");
    time.as_duration().as_secs_f64()
}

fn items(list: &serde_json::Value) -> &[serde_json::Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn text(value: &serde_json::Value) -> &str {
    value.as_str().unwrap_or_default()
}
