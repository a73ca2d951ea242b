//! The Service controller: a balancer from a plugin for each Service of type `LoadBalancer`.
//!
//! `scope`, `backends` and `status` decide, `pass` handles one Service, and `controller` says when.
//! `members` has the guard review every Node that would leave the balancers.

mod answer;
mod backends;
mod cluster_id;
pub mod controller;
mod members;
mod metrics;
mod object;
mod orphans;
mod pass;
pub mod plan;
mod providers;
mod scope;
mod sharing;
mod status;
mod sweeps;
mod trial;
mod unmanaged;

pub use self::answer::Balancer;
pub use self::object::{FINALIZER, Service};
pub use self::pass::pending_delay;
pub use self::trial::trial;

/// The source of its Events.
const SOURCE: &str = "service-controller";
