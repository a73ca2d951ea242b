//! The only way out of the sandbox: named endpoints with credentials that the host holds, and registries.

mod config_files;
mod connector;
mod credentials;
mod dial;
mod endpoints;
mod headers;
mod lockout;
mod metadata;
pub mod oci;
mod proxy;
mod redact;
#[cfg(test)]
mod testing;
mod throttle;
mod tls;
mod urls;

pub use connector::Connector;
