//! Describes Talos Linux nodes by what each machine says of itself through the Talos API.

mod addresses;
mod api;
mod config;
mod describe;
mod endpoint;
mod resources;
#[cfg(test)]
mod tests;

use std::net::IpAddr;

use ipnet::IpNet;
use wasm_ccm_sdk::{
    ClusterRanges, Description, Diagnostics, Effect, Failure, Instance, Instances, Node, Plugin,
    Purpose, Query, Ranges, Setup, Verdict, clock,
};

use crate::config::Config;
use crate::resources::ControllerManagerConfig;

/// One node a call, so that a dead machine delays no other. The calls mostly wait, so many may run.
const CONCURRENCY: u32 = 64;

struct Talos {
    config: Config,
}

wasm_ccm_sdk::export_plugin!(Talos: instances, cluster_ranges, diagnostics);

impl Plugin for Talos {
    fn describe() -> Description {
        Description::new("talos", env!("CARGO_PKG_VERSION"), env!("CARGO_PKG_DESCRIPTION"))
            .env([endpoint::ENDPOINTS_VARIABLE])
    }

    fn new(config: &str) -> Result<Self, String> {
        Ok(Self { config: Config::parse(config)? })
    }

    fn setup(&self) -> Result<Setup, String> {
        let setup = Setup { warnings: self.config.warnings(), ..Setup::default() };
        Ok(setup.endpoint(endpoint::wanted()?).batches(1, CONCURRENCY))
    }
}

impl Instances for Talos {
    fn lookup(&self, query: &Query, nodes: &[Node]) -> Result<Vec<Verdict>, Failure> {
        let verdict = |node: &Node| match query.purpose {
            _ if !query.alone && !node.os_image.starts_with("Talos (") => Verdict::NotMine,
            Purpose::Describe => self.ask_machine(node).map(Verdict::Found).into(),
            Purpose::Lifecycle => lifecycle(node),
        };
        Ok(nodes.iter().map(verdict).collect())
    }
}

impl Talos {
    /// Tries each IP that the Node claims. A claim only says where to ask: see [`api::read_machine`].
    fn ask_machine(&self, node: &Node) -> Result<Instance, Failure> {
        let claimed: Vec<IpAddr> = addresses::claimed_ips(node, self.config.prefers_ipv6());
        let mut failure: Option<Failure> = None;
        for ip in &claimed {
            match api::read_machine(*ip, &node.name) {
                Ok(machine) => return describe::instance(&self.config, node, &claimed, machine),
                Err(next) => match &mut failure {
                    Some(first) if first.message.contains(&next.message) => {}
                    Some(first) => first.message += &format!("; {}", next.message),
                    None => failure = Some(next),
                },
            }
        }
        Err(failure.unwrap_or_else(|| {
            Failure::permanent(
                "the Node gives no IP address at which to ask Talos: set \
                 cluster.externalCloudProvider.enabled to true in its machine config",
            )
        }))
    }
}

/// A machine that does not answer may be off, cut off or destroyed, so Talos is not even asked.
fn lifecycle(node: &Node) -> Verdict {
    let Some(provider_id) = &node.provider_id else {
        return Verdict::not_seen("Talos cannot tell whether a machine exists");
    };
    let spot = node.label(describe::LIFECYCLE_LABEL) == Some("spot");
    let evicted = (spot && is_preempted_on_gcp(node)).then(|| {
        "it is a GCP spot machine whose kubelet reports NotReady, as one does that was preempted \
         and came back with other addresses"
            .to_owned()
    });
    Verdict::Found(Instance { spot, evicted, ..Instance::new(provider_id) })
}

fn is_preempted_on_gcp(node: &Node) -> bool {
    /// Every Node is NotReady for its first moments.
    const LEAST_AGE_MS: u64 = 30_000;
    node.label(describe::PLATFORM_LABEL) == Some("gcp")
        && node.initialized
        && !node.ready
        && clock::now_ms().saturating_sub(node.created_ms) >= LEAST_AGE_MS
        && node.taints.iter().any(|taint| {
            taint.key == "node.kubernetes.io/not-ready" && taint.effect == Effect::NoExecute
        })
}

impl ClusterRanges for Talos {
    fn ranges(&self) -> Result<Ranges, Failure> {
        let config = api::read_controller_manager_config()?;
        let pods = config.pod_cidrs.iter().map(|range| with_mask_size(&config, range)).collect();
        Ok(Ranges { pods, services: config.service_cidrs })
    }
}

/// Talos shows no size before 1.14, and from then on /64 whether or not the operator set it.
/// The Talos CCM cuts a /80 either way, so a cluster that has those goes on with them.
fn with_mask_size(config: &ControllerManagerConfig, range: &str) -> String {
    match (range.parse(), config.node_mask_size_ipv4, config.node_mask_size_ipv6) {
        (Err(_), ..) | (Ok(IpNet::V4(_)), 0 | 24, _) => range.to_owned(),
        (Ok(IpNet::V6(net)), _, 64) if net.prefix_len() < 64 => {
            format!("{range} node-mask-size=64 former-node-mask-size=80")
        }
        (Ok(IpNet::V6(net)), _, 0 | 64) if net.prefix_len() >= 80 => range.to_owned(),
        (Ok(IpNet::V6(_)), _, 0 | 64) => format!("{range} node-mask-size=80"),
        (Ok(IpNet::V4(_)), size, _) | (Ok(IpNet::V6(_)), _, size) => {
            format!("{range} node-mask-size={size}")
        }
    }
}

impl Diagnostics for Talos {
    fn check(&self) -> Result<String, Failure> {
        let (version, nodename) = api::read_endpoint()?;
        Ok(format!("reached Talos {version} on {nodename}, and may read its resources"))
    }
}
