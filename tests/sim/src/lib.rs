//! Simulated cloud APIs, each on a loopback port.

pub mod talos;

pub mod gce;
pub mod hcloud;
