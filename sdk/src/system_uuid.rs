//! The UUID in a machine's firmware, which its kubelet reports as `systemUUID`.
//!
//! ```
//! use wasm_ccm_sdk::system_uuid::SystemUuid;
//!
//! let reported = SystemUuid::parse("33221100-5544-7766-8899-AABBCCDDEEFF").unwrap();
//! let in_cloud = SystemUuid::parse("00112233-4455-6677-8899-aabbccddeeff").unwrap();
//! assert!(reported.is_same_machine(in_cloud));
//! assert_eq!(reported.to_string(), "33221100-5544-7766-8899-aabbccddeeff");
//! ```

use std::fmt;

use serde::{Deserialize, Serialize};
use uuid::Uuid;
use uuid::fmt::Hyphenated;

/// A UUID that names a machine. It is shown in lower case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SystemUuid([u8; 16]);

impl SystemUuid {
    /// Takes only the form with dashes: a kubelet that finds no UUID reports a machine ID, which has
    /// none. All zeros and all ones are how SMBIOS says that there is no UUID.
    pub fn parse(text: &str) -> Option<Self> {
        let uuid = text.parse::<Hyphenated>().ok()?.into_uuid();
        if uuid.is_nil() || uuid.is_max() { None } else { Some(Self(uuid.into_bytes())) }
    }

    /// Some firmware shows the guest the first three groups in the other byte order.
    pub fn is_same_machine(self, other: Self) -> bool {
        other == self || other.0 == Uuid::from_bytes(self.0).to_bytes_le()
    }
}

impl fmt::Display for SystemUuid {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        Uuid::from_bytes(self.0).fmt(formatter)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn uuids_match_in_any_case_and_either_byte_order() {
        let uuid = |text| SystemUuid::parse(text).unwrap();
        let own = uuid("00112233-4455-6677-8899-aabbccddeeff");
        assert!(own.is_same_machine(uuid("00112233-4455-6677-8899-AABBCCDDEEFF")));
        assert!(own.is_same_machine(uuid("33221100-5544-7766-8899-aabbccddeeff")));
        assert!(!own.is_same_machine(uuid("00112233-4455-6677-8899-aabbccddeefe")));
    }

    #[test]
    fn what_names_no_machine_is_no_uuid() {
        for text in [
            "",
            "00112233445566778899aabbccddeeff",
            "+0112233-4455-6677-8899-aabbccddeeff",
            "00000000-0000-0000-0000-000000000000",
            "FFFFFFFF-FFFF-FFFF-FFFF-FFFFFFFFFFFF",
        ] {
            assert_eq!(SystemUuid::parse(text), None, "{text}");
        }
    }
}
