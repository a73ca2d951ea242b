//! What plugins return, once it has been checked against Kubernetes's rules and their grants.

pub mod machine;
pub mod outcome;
