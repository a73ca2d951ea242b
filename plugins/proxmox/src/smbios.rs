//! A VM's `smbios1` setting, which holds the UUID by which a Node is matched to it.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use wasm_ccm_sdk::system_uuid::SystemUuid;

#[derive(Debug, PartialEq)]
pub struct Smbios {
    pub uuid: Option<SystemUuid>,
    fields: BTreeMap<String, String>,
}

impl Smbios {
    /// Reads `uuid=...,sku=...,base64=1`, where the last says that all but the UUID are encoded.
    pub fn parse(setting: &str) -> Self {
        let mut pairs: BTreeMap<_, _> =
            setting.split(',').filter_map(|pair| pair.split_once('=')).collect();
        let uuid = pairs.remove("uuid").and_then(SystemUuid::parse);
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
    fn fields_are_plain_unless_marked() {
        assert_eq!(Smbios::parse("sku=large").field("sku"), "large");
        assert_eq!(Smbios::parse("base64=1,sku=*,,=").field("sku"), "");
    }

    #[test]
    fn any_uuid_and_sku_read_back_and_no_cut_panics() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let text = format!("{:08x}-0000-4000-8000-{:012x}", random.u32(..), random.u32(..));
            let uuid = SystemUuid::parse(&text).unwrap();
            let sku: String = (0..random.usize(..9)).map(|_| random.char(' '..'ÿ')).collect();
            let setting = format!("base64=1,sku={},uuid={uuid}", STANDARD.encode(&sku));
            let smbios = Smbios::parse(&setting);
            assert_eq!((smbios.uuid, smbios.field("sku")), (Some(uuid), sku.as_str()));
            assert_eq!(Smbios::parse(&setting[..random.usize(..setting.len())]).uuid, None);
        }
    }
}
