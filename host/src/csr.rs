//! Approves the serving certificates of kubelets, for names that their provider vouches for.

mod config;
pub mod controller;
mod decision;
mod request;

pub use config::CsrConfig;
