//! Talking to the Kubernetes API server.

pub mod client;

pub mod events;

mod kubeconfig;

pub mod watch;

#[cfg(test)]
pub(crate) mod scripted;
