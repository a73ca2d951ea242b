//! End-to-end tests: the real binary and components against real etcd and kube-apiserver.

mod harness;
pub mod support;
