//! The host's own config: what each plugin is granted, and how careful the controllers are.

pub mod grant;
pub mod limits;
pub mod units;
pub mod yaml;
