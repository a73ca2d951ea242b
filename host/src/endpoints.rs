//! The only way out of the sandbox: named endpoints, with credentials that the host holds.

mod transport;

pub use transport::{Access, Transport};
