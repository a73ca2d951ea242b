//! What passes between the host and a plugin, as plain Rust: the WIT's types, code, and requests.

pub mod buffers;
mod code;
mod failure;
mod service_notes;
mod transport;
mod types;

pub use code::{Code, unpack};
pub use failure::LoadError;
pub use service_notes::{LONGEST_RECORD, ServiceNotes};
pub use transport::{Access, ConfigFiles, Transport};
pub use types::*;
