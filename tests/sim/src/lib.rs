//! Simulated cloud APIs, each on a loopback port.

pub mod gce;
pub mod hcloud;
pub mod netbox;
pub mod proxmox;
pub mod talos;
