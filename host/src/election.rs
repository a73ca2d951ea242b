//! Leader election on a Lease, by the same rules as client-go, so that the two can share one.

use crate::cluster::{client::fenced, events::Recorder};
use crate::fence::Fence;

/// One stretch of leadership. Everything in it stops writing when the stretch ends.
#[derive(Clone)]
pub struct Term {
    pub client: kube::Client,
    pub fence: Fence,
    pub events: Recorder,
    /// Whether a write of an earlier leader may still be on its way.
    pub took_expired_lease: bool,
}

impl Term {
    pub fn new(client: &kube::Client, fence: Fence, took_expired_lease: bool) -> Self {
        let client = fenced(client, fence.clone());
        Self { events: Recorder::new(client.clone()), client, fence, took_expired_lease }
    }
}
