//! From a Node to the writes that make it whole.
//!
//! ```text
//! dispatch -> machine, outcome -> answers -> resolve -> diff -> disruptions -> writer
//! (calls)     (validation)        (memory)   (pure)     (pure)  (guard)        (fenced)
//! ```

pub mod addresses;
pub mod answers;
pub mod change;
pub mod controller;
pub mod diff;
mod dispatch;
pub mod disruptions;
pub mod knowledge;
pub mod machine;
pub mod outcome;
pub mod resolve;
pub mod shadow;
pub mod writer;

#[cfg(test)]
mod tests;

/// Something to tell the operator about a Node, as a Warning Event and in `explain`.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Note {
    pub reason: &'static str,
    pub message: String,
}
