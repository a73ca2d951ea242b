//! Runs plugins. No other module names `wasmtime`.
//!
//! [`Code`] becomes [`Compiled`] through a [`Sandbox`], and a [`Plugin`] once it has a config and a grant.

mod call;
mod code;
mod compiled;
pub mod compiler;
pub mod contract;
mod disk;
mod engine;
mod environment;
mod imports;
mod lists;
mod log;
mod memory;
mod plugin;
mod requests;
mod scheduler;
mod shared;
mod tidy;

pub use code::Code;
pub use compiled::{Compiled, Exports};
pub use engine::Sandbox;
pub use plugin::{Inputs, Plugin};

use crate::config::grant::Denial;
use crate::endpoints::OpenError;

/// Why a plugin did not start.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum LoadError {
    /// It asked for more than its grant.
    #[error(transparent)]
    Denied(#[from] Denial),
    /// Its code or config is wrong.
    #[error("{0}")]
    Invalid(String),
    /// Another try may work.
    #[error("{0}")]
    Unavailable(String),
}

impl From<OpenError> for LoadError {
    fn from(error: OpenError) -> Self {
        match error {
            OpenError::Denied(denial) => Self::Denied(denial),
            OpenError::Invalid(problem) => Self::Invalid(problem),
        }
    }
}

/// A size as the host config spells it, rounded down.
fn size_text(bytes: usize) -> String {
    match bytes {
        0..1024 => format!("{bytes} bytes"),
        1024..0x10_0000 => format!("{}Ki", bytes >> 10),
        _ => format!("{}Mi", bytes >> 20),
    }
}
