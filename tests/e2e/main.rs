//! End-to-end tests: the real binary and components against real etcd and kube-apiserver.

mod authoring;
mod chart;
mod conformance;
mod credentials;
mod csr;
mod doctor;
mod election;
pub mod fixtures;
mod gce;
mod harness;
pub mod hcloud;
mod hcloud_simulator;
mod ipam;
mod lifecycle;
mod nodes;
mod oci;
mod package;
mod proxmox;
mod rules;
mod sandbox;
mod services;
mod serving;
mod startup;
pub mod support;
mod swap;
mod talos;
pub mod talos_cluster;
