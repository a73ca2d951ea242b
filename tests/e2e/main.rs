//! End-to-end tests: the real binary and components against real etcd and kube-apiserver.

pub mod fixtures;
mod credentials;
mod harness;
mod sandbox;
mod nodes;
mod serving;
pub mod support;
pub mod talos_cluster;
