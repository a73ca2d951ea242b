//! What a Node's `spec.providerID` says.
//!
//! ```
//! use wasm_ccm_sdk::provider_id::{MachineId, ProviderId};
//!
//! #[derive(Debug, PartialEq)]
//! struct ServerId(u64);
//!
//! impl MachineId for ServerId {
//!     const SCHEMES: &[&str] = &["example"];
//!     const FORM: &str = "example://NUMBER";
//!
//!     fn parse(_scheme: &str, rest: &str) -> Option<Self> {
//!         rest.parse().ok().map(ServerId)
//!     }
//! }
//!
//! let parse = ProviderId::<ServerId>::parse;
//! assert_eq!(parse("example://7"), ProviderId::Own(ServerId(7)));
//! assert_eq!(parse("example://7/../8"), ProviderId::Malformed);
//! assert_eq!(parse("examples://7"), ProviderId::Foreign);
//! assert_eq!(parse("example"), ProviderId::Foreign);
//! assert_eq!(parse(""), ProviderId::Unset);
//! ```

use crate::Node;

/// The part of a provider ID that names one of this provider's machines.
pub trait MachineId: Sized {
    /// What stands before `://` in this provider's IDs.
    const SCHEMES: &[&str];
    /// How an ID is written, for people: `example://NUMBER`, or two forms joined by ` or `.
    const FORM: &str;

    /// Reads what follows `://`. A kubelet can set any ID, so refuse all that is not of the form.
    fn parse(scheme: &str, rest: &str) -> Option<Self>;
}

/// A provider ID, as one provider sees it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ProviderId<Id> {
    /// The Node has none yet.
    Unset,
    /// It names a machine of this provider.
    Own(Id),
    /// It has this provider's scheme, and names no machine. Never take it for a machine that is gone.
    Malformed,
    /// It is another provider's.
    Foreign,
}

impl<Id: MachineId> ProviderId<Id> {
    /// The Node's.
    pub fn of(node: &Node) -> Self {
        Self::parse(node.provider_id.as_deref().unwrap_or_default())
    }

    /// Reads a whole ID.
    pub fn parse(text: &str) -> Self {
        match text.split_once("://") {
            Some((scheme, rest)) if Id::SCHEMES.contains(&scheme) => {
                Id::parse(scheme, rest).map_or(Self::Malformed, Self::Own)
            }
            _ if text.is_empty() => Self::Unset,
            _ => Self::Foreign,
        }
    }

    /// The machine, if it is this provider's.
    pub fn own(self) -> Option<Id> {
        if let Self::Own(id) = self { Some(id) } else { None }
    }
}
