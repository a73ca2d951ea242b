//! The Service controller: a balancer from a plugin for each Service of type `LoadBalancer`.
//!
//! `scope`, `backends` and `status` decide, `pass` handles one Service, and `controller` says when.

mod backends;
mod cluster_id;
pub mod controller;
mod metrics;
mod object;
mod pass;
pub mod plan;
mod providers;
mod scope;
mod status;
