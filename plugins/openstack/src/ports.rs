//! Neutron's ports.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use wasm_ccm_sdk::Failure;

use crate::cloud::{self, Cloud};

const FIELDS: &str = "id status device_id device_owner network_id fixed_ips trunk_details \
    port_security_enabled allowed_address_pairs security_groups revision_number";

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Port {
    pub id: String,
    pub status: String,
    pub device_id: String,
    pub device_owner: String,
    pub network_id: String,
    pub fixed_ips: Vec<FixedIp>,
    pub trunk_details: Value,
    /// Missing in a cloud that always filters.
    pub port_security_enabled: Option<bool>,
    /// Missing in a cloud that has none.
    pub allowed_address_pairs: Option<Vec<Value>>,
    pub security_groups: Vec<String>,
    pub revision_number: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct FixedIp {
    pub ip_address: IpAddr,
    pub subnet_id: String,
}

/// The ports whose `field` has one of the values, in the order of their IDs.
pub fn with(cloud: &Cloud, field: &str, values: &[&str]) -> Result<Vec<Port>, Failure> {
    let request = cloud.neutron("GET", "ports")?.query("limit", 1000);
    let request = FIELDS.split(' ').fold(request, |request, name| request.query("fields", name));
    let mut ports = Vec::new();
    // Web servers commonly end a URL at 8 KiB.
    for values in values.chunks(100) {
        ports.extend(cloud::list(
            values.iter().fold(request.clone(), |it, id| it.query(field, id)),
        )?);
    }
    Ok(ports)
}
