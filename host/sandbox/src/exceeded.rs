//! The error with which a limit ends a call.

#[derive(Debug, Clone, Copy, thiserror::Error)]
#[error("over the limit: {self:?}")]
pub enum Exceeded {
    Deadline,
    Computing,
    ComputingTogether,
    Memory,
    Output,
    Requests,
}
