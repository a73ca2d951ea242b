//! What a balancer plugin leaves on a Service, and what the host tells it beside the Service's spec.

use crate::{Failure, Needs, Service, host, value_of};

/// Keeps up to 256 bytes for [`Service::record`], even if this call ends as pending or fails.
/// Empty text removes the record.
pub fn keep_record(text: &str) -> Result<(), Failure> {
    host::service_notes::keep_record(text).map_err(Failure::permanent)
}

/// Sets an annotation of the Service when this call has ended, or with `None` removes it.
pub fn annotate(key: &str, value: Option<&str>) -> Result<(), Failure> {
    host::service_notes::annotate(key, value).map_err(Failure::permanent)
}

impl Needs {
    /// Services share a balancer if they have the same ID: in this annotation, or as the first word
    /// of their record. The host works on one of them at a time, and fills [`Service::shared_with`].
    pub fn shared_by(mut self, annotation: &str) -> Self {
        self.options.push(("shared-by".into(), annotation.into()));
        self
    }
}

impl Service {
    /// What the plugin last asked the host to keep. Whoever may edit the Service can change it.
    pub fn record(&self) -> Option<&str> {
        value_of(&self.options, "record")
    }

    /// `metadata.labels`.
    pub fn labels(&self) -> impl Iterator<Item = (&str, &str)> {
        self.options.iter().filter_map(|(key, value)| Some((key.strip_prefix("label:")?, &**value)))
    }

    /// The value of a label.
    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels().find(|(name, _)| *name == key).map(|(_, value)| value)
    }

    /// The other Services that still want this balancer, as `NAMESPACE/NAME`. With none, `delete`
    /// should remove all of it. See [`Needs::shared_by`].
    pub fn shared_with(&self) -> Vec<&str> {
        let others = value_of(&self.options, "shared-with").unwrap_or_default();
        others.split(',').filter(|other| !other.is_empty()).collect()
    }
}
