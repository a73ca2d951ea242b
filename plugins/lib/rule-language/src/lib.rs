//! What the configs of the `rules` and `inventory` plugins are written in.

pub mod expression;
pub mod mistake;
pub mod names;
pub mod pattern;
pub mod yaml;
