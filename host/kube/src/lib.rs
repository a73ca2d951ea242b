//! Talking to the Kubernetes API server: the client, caches, Events and leader election.

pub mod client;
pub mod config_map;
pub mod election;
pub mod events;
pub mod host_config;
pub mod install;
mod kubeconfig;
pub mod ledger;
pub mod node;
pub mod watch;
