//! A VM's `smbios1` setting, and the UUID by which a Node is matched to it.

use std::collections::BTreeMap;
use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub struct Uuid([u8; 16]);

impl Uuid {
    /// Takes only the form with dashes: a kubelet that finds no UUID reports a machine ID, which has
    /// none. All zeros and all ones are how SMBIOS says that there is no UUID.
    pub fn parse(text: &str) -> Option<Self> {
        let has_form = text.split('-').map(str::len).eq([8, 4, 4, 4, 12])
            && text.chars().all(|c| c == '-' || c.is_ascii_hexdigit());
        let number = u128::from_str_radix(&text.replace('-', ""), 16).ok()?;
        (has_form && number != 0 && number != u128::MAX).then(|| Self(number.to_be_bytes()))
    }

    /// Old QEMU machine types show the guest the first three groups in the other byte order.
    pub fn is_same_machine(self, other: Self) -> bool {
        let mut swapped = self.0;
        for group in [0..4, 4..6, 6..8] {
            swapped[group].reverse();
        }
        other == self || other.0 == swapped
    }
}

impl fmt::Display for Uuid {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().enumerate().try_for_each(|(index, byte)| {
            let dash = if matches!(index, 4 | 6 | 8 | 10) { "-" } else { "" };
            write!(formatter, "{dash}{byte:02x}")
        })
    }
}

#[derive(Debug, PartialEq)]
pub struct Smbios {
    pub uuid: Option<Uuid>,
    fields: BTreeMap<String, String>,
}

impl Smbios {
    /// Reads `uuid=...,sku=...,base64=1`, where the last says that all but the UUID are encoded.
    pub fn parse(setting: &str) -> Self {
        let mut pairs: BTreeMap<_, _> =
            setting.split(',').filter_map(|pair| pair.split_once('=')).collect();
        let uuid = pairs.remove("uuid").and_then(Uuid::parse);
        let is_encoded = matches!(pairs.remove("base64"), Some("1" | "on" | "yes" | "true"));
        let text = |value: &str| match is_encoded {
            true => {
                String::from_utf8(STANDARD_NO_PAD.decode(value.trim_end_matches('=')).ok()?).ok()
            }
            false => Some(value.to_owned()),
        };
        let fields = pairs.into_iter().filter_map(|(key, value)| Some((key.into(), text(value)?)));
        Self { uuid, fields: fields.collect() }
    }

    /// Empty if it is not set.
    pub fn field(&self, key: &str) -> &str {
        self.fields.get(key).map_or("", String::as_str)
    }
}

#[cfg(test)]
mod tests {
    use base64::engine::general_purpose::STANDARD;

    use super::*;

    #[test]
    fn uuids_match_in_any_case_and_either_byte_order() {
        let uuid = |text| Uuid::parse(text).unwrap();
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
            assert_eq!(Uuid::parse(text), None, "{text}");
        }
    }

    #[test]
    fn fields_are_plain_unless_marked() {
        assert_eq!(Smbios::parse("sku=large").field("sku"), "large");
        assert_eq!(Smbios::parse("base64=1,sku=*,,=").field("sku"), "");
    }

    #[test]
    fn any_uuid_and_sku_read_back_and_no_cut_panics() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let uuid = Uuid(random.u128(..).to_be_bytes());
            let sku: String = (0..random.usize(..9)).map(|_| random.char(' '..'ÿ')).collect();
            let setting = format!("base64=1,sku={},uuid={uuid}", STANDARD.encode(&sku));
            let smbios = Smbios::parse(&setting);
            assert_eq!((smbios.uuid, smbios.field("sku")), (Some(uuid), sku.as_str()));
            assert_eq!(Smbios::parse(&setting[..random.usize(..setting.len())]).uuid, None);
        }
    }
}
