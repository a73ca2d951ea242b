//! Finds out why an install does not work, and how to fix it.
//!
//! `gather` reads the cluster and asks the leader, whose side is `leader_report`. `checks` judges those
//! facts without I/O. Every fact may be missing, since this runs when things are broken.

mod checks;
mod facts;
mod gather;
pub mod leader_report;
pub mod report;
mod rights;
mod setup;

use std::time::Duration;

use self::report::Report;
use crate::objects::Name;

pub struct Options {
    /// Where plugins are. The host is looked for there and in `kube-system`.
    pub namespace: String,
    pub lease: Option<Name>,
    pub service_account: Option<Name>,
    /// For each reply of the API server, and of a cloud to the leader.
    pub timeout: Duration,
    /// How long a Node or a certificate request may wait without a known reason.
    pub patience: Duration,
}

pub async fn examine(client: kube::Client, options: &Options) -> Report {
    let client = wasm_ccm_kube::client::with_deadline(&client, options.timeout);
    Report::new(match gather::facts(&client, options).await {
        Ok(facts) => checks::all(&facts),
        Err(error) => vec![checks::unreachable(&error)],
    })
}
