//! Write provider and labeling plugins for wasm-ccm.
//!
//! Implement [`Plugin`] and one trait per role, and name the roles in [`export_plugin!`]:
//!
//! ```
//! use wasm_ccm_sdk::{Description, Failure, Instance, Node, Outcome, Plugin, Policy};
//!
//! struct Capacity;
//!
//! impl Plugin for Capacity {
//!     fn describe() -> Description {
//!         Description::new("capacity", "1.0.0", "Labels nodes as spot or on-demand")
//!     }
//!
//!     fn new(_config: &str) -> Result<Self, String> {
//!         Ok(Capacity)
//!     }
//! }
//!
//! impl Policy for Capacity {
//!     fn evaluate(&self, _node: &Node, instance: &Instance) -> Result<Outcome, Failure> {
//!         let capacity = if instance.spot { "spot" } else { "on-demand" };
//!         Ok(Outcome::default().label("example.com/capacity", capacity))
//!     }
//! }
//!
//! wasm_ccm_sdk::export_plugin!(Capacity: policy);
//!
//! let instance = Instance { spot: true, ..Instance::new("example://1") };
//! let outcome = Capacity.evaluate(&Node::new("w1"), &instance).unwrap();
//! assert_eq!(outcome.labels, [("example.com/capacity".into(), "spot".into())]);
//! ```
//!
//! Every call runs in a fresh instance: nothing outlives it but what is in the [`cache`].
//! Outside WebAssembly the host's services are played by `testing::FakeHost`.
//!
//! # What providers share
//!
//! | To | Use |
//! |---|---|
//! | Find a Node's machine, and prove that one is gone | [`lookup`], [`provider_id`], [`system_uuid`] |
//! | Read a whole list | [`paging`] |
//! | Spare the API | [`budget`], [`breaker`], [`cache`] |
//! | Wait for the cloud, and go on in a later call | [`poll`], [`step`] |
//! | Tell a Node's route from a stray one | [`routes`] |
//! | Build a balancer | [`annotations`], [`labels`], [`members`], [`names`] |
//! | Read settings | [`config`], [`gcfg`], [`parse`] |

#![warn(missing_docs)]

pub mod annotations;
#[doc(hidden)]
pub mod bindings;
pub mod breaker;
pub mod budget;
pub mod cache;
pub mod clock;
pub mod config;
#[doc(hidden)]
pub mod export;
pub mod files;
pub mod gcfg;
pub mod grpc;
pub mod http;
pub mod labels;
pub mod log;
pub mod login;
pub mod lookup;
pub mod members;
pub mod names;
pub mod paging;
pub mod parse;
pub mod poll;
pub mod provider_id;
mod records;
mod roles;
pub mod routes;
pub mod service_notes;
pub mod settings;
mod setup;
pub mod step;
pub mod system_uuid;
pub mod taints;
#[cfg(not(target_arch = "wasm32"))]
pub mod testing;

#[cfg(target_arch = "wasm32")]
use bindings::imports as host;
#[cfg(not(target_arch = "wasm32"))]
use testing::imports as host;

pub use bindings::cluster_ranges::api::Ranges;
pub use bindings::imports::types::{
    Address, AddressKind, Effect, Failure, FailureKind, Family, Instance, Node, Pairs, Pending,
    PodOffer, Power, Progress, Taint,
};
pub use bindings::instances::api::{Absence, Purpose, Query, Verdict};
pub use bindings::load_balancers::api::{
    Balancer, ClusterIdSource, Ensured, Ingress, Needs, Port, Service, Warning,
};
pub use bindings::plugin::api::{Credential, Description, Endpoint, Secret, Setup};
pub use bindings::policy::api::{Outcome, WantedTaint};
pub use bindings::routes::api::{Route, RouteTable, Target, WantedRoute};
pub use records::value_of;
pub use roles::{ClusterRanges, Diagnostics, Instances, LoadBalancers, Plugin, Policy, Routes};
