//! End-to-end tests: the real binary and components against real etcd and kube-apiserver.

mod harness;
mod serving;
pub mod support;
