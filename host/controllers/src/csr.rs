//! Approves the serving certificates of kubelets, for names that their provider vouches for.

mod accounts;
pub mod controller;
mod decision;
mod index;
mod object;
mod preview;
mod request;

pub use preview::preview;
