//! What the host is told beside the addresses. It takes these warnings out of the list.

use wasm_ccm_sdk::labels::Selector;
use wasm_ccm_sdk::{Service, Warning};

use super::model::LoadBalancer;
use crate::servers::Attachment;

/// What the host keeps on the Service about its balancer, as in `50 7/10.0.0.9`.
pub struct Record {
    pub balancer: u64,
    /// Where it last was in a private network.
    pub attachment: Option<Attachment>,
}

impl Record {
    pub fn read(service: &Service) -> Option<Self> {
        let mut parts = service.option("record")?.split(' ');
        let balancer = parts.next()?.parse().ok()?;
        let attachment = parts.next().and_then(|part| {
            let (network, ip) = part.split_once('/')?;
            Some(Attachment {
                network: network.parse().ok()?,
                ip: ip.parse().ok()?,
                alias_ips: vec![],
            })
        });
        Some(Self { balancer, attachment })
    }
}

pub fn record(balancer: &LoadBalancer) -> Warning {
    let text = match balancer.private_net.first() {
        Some(Attachment { network, ip, .. }) => format!("{} {network}/{ip}", balancer.id),
        None => balancer.id.to_string(),
    };
    Warning::note("record", text)
}

/// The targets were kept in step, and the rest is left undone.
pub fn refused(reason: &str, message: &str) -> Warning {
    Warning::note("refused", format!("{reason}: {message}"))
}

pub fn node_labels(selector: Option<&Selector>) -> Warning {
    let keys: Vec<&str> = selector.into_iter().flat_map(Selector::keys).collect();
    Warning::note("node-labels", keys.join(","))
}

/// The Node's target stays only because the host has not let it leave.
pub fn unwanted(node: &str) -> Warning {
    Warning::note("unwanted", node)
}

pub fn loses_address(ip: &str) -> Warning {
    Warning::note("rebuilds", format!("it would lose the address {ip}"))
}
