//! A simulated Proxmox guest and its builder.

use std::net::IpAddr;

use base64::{Engine, engine::general_purpose::STANDARD};

/// A QEMU VM, or a container.
#[derive(Clone, Debug)]
pub struct Vm {
    pub id: u32,
    pub name: String,
    /// Without it, the list has null for its name, as when its host's statistics lack one.
    pub is_name_listed: bool,
    pub host: String,
    /// Of SMBIOS, which the kubelet reports as `systemUUID`.
    pub uuid: String,
    pub sku: Option<String>,
    pub cpus: u32,
    pub memory_mib: u64,
    pub running: bool,
    pub template: bool,
    pub container: bool,
    pub tags: Vec<String>,
    pub pool: Option<String>,
    /// What the guest agent reports, by interface. Without any, no agent runs.
    pub agent_addresses: Vec<(String, IpAddr)>,
}

impl Vm {
    /// A running VM with 2 CPUs, 4 GiB and a random UUID.
    pub fn new(id: u32, name: &str, host: &str) -> Self {
        Self {
            id,
            name: name.into(),
            is_name_listed: true,
            host: host.into(),
            uuid: uuid::Uuid::new_v4().to_string(),
            sku: None,
            cpus: 2,
            memory_mib: 4096,
            running: true,
            template: false,
            container: false,
            tags: Vec::new(),
            pool: None,
            agent_addresses: Vec::new(),
        }
    }

    pub fn sku(self, sku: &str) -> Self {
        Self { sku: Some(sku.into()), ..self }
    }

    /// Has the guest agent report an address.
    ///
    /// # Panics
    /// If `ip` is not one.
    pub fn agent_address(mut self, interface: &str, ip: &str) -> Self {
        self.agent_addresses.push((interface.into(), ip.parse().expect("an IP address")));
        self
    }

    pub(super) fn status(&self) -> &'static str {
        if self.running { "running" } else { "stopped" }
    }

    pub(super) fn smbios1(&self) -> String {
        match &self.sku {
            Some(sku) => format!("uuid={},sku={},base64=1", self.uuid, STANDARD.encode(sku)),
            None => format!("uuid={}", self.uuid),
        }
    }
}
