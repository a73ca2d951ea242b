//! What `/readyz` reports: the parts of the host that cannot work just now, and why.

pub mod panics;

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

#[derive(Clone, Default)]
pub struct Health {
    failing: Arc<Mutex<BTreeMap<String, String>>>,
}

impl Health {
    pub fn new() -> Self {
        Self::default()
    }

    /// Anyone who reaches the secure port can read the reason.
    pub fn set(&self, part: &str, state: Result<(), String>) {
        let mut failing = self.failing.lock();
        match state {
            Ok(()) => failing.remove(part),
            Err(reason) => failing.insert(part.to_owned(), crate::text::printable(&reason)),
        };
    }

    /// The reason of each part that fails. Empty when the host is ready.
    pub fn failing(&self) -> BTreeMap<String, String> {
        self.failing.lock().clone()
    }
}
