//! Kubernetes's rules for labels, and its selectors.
//!
//! ```
//! use wasm_ccm_sdk::Node;
//! use wasm_ccm_sdk::labels::{self, Selector};
//!
//! let node = Node { labels: vec![("pool".into(), "edge".into())], ..Node::new("w1") };
//! let selector: Selector = "pool in (edge, web), !spot".parse()?;
//! assert!(selector.matches(|key| node.label(key)));
//! assert!(selector.keys().eq(["pool", "spot"]));
//! assert!(labels::is_qualified_name("example.com/rack") && !labels::is_label_value("a b"));
//! # Ok::<(), String>(())
//! ```

mod selector;
mod syntax;

pub use selector::Selector;
pub use syntax::{is_dns_subdomain, is_label_value, is_qualified_name};
