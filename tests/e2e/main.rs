//! End-to-end tests: the real binary and components against real etcd and kube-apiserver.

pub mod fixtures;
mod credentials;
mod harness;
mod sandbox;
mod serving;
pub mod support;
