//! Protobuf for the Talos API: the requests, and a writer for replies that can keep zero fields.

use prost::encoding::{WireType, encode_key, encode_varint};

use super::Encoding;

#[derive(prost::Message)]
pub(super) struct GetRequest {
    #[prost(string, tag = "1")]
    pub namespace: String,
    #[prost(string, tag = "2")]
    pub r#type: String,
    #[prost(string, tag = "3")]
    pub id: String,
}

#[derive(prost::Message)]
pub(super) struct ListRequest {
    #[prost(string, tag = "1")]
    pub namespace: String,
    #[prost(string, tag = "2")]
    pub r#type: String,
}

#[derive(prost::Message)]
pub(super) struct WatchRequest {
    #[prost(string, tag = "1")]
    pub namespace: String,
    #[prost(string, tag = "2")]
    pub r#type: String,
    #[prost(string, optional, tag = "3")]
    pub id: Option<String>,
    #[prost(message, optional, tag = "4")]
    pub options: Option<WatchOptions>,
}

#[derive(prost::Message)]
pub(super) struct WatchOptions {
    #[prost(bool, tag = "1")]
    pub bootstrap_contents: bool,
}

/// Builds one message, field by field.
#[derive(Default)]
pub(super) struct Writer {
    bytes: Vec<u8>,
    encoding: Encoding,
}

impl Writer {
    pub fn new(encoding: Encoding) -> Self {
        Self { bytes: Vec::new(), encoding }
    }

    pub fn number(mut self, tag: u32, value: u64) -> Self {
        if value != 0 || self.encoding == Encoding::WithZeroFields {
            encode_key(tag, WireType::Varint, &mut self.bytes);
            encode_varint(value, &mut self.bytes);
        }
        self
    }

    /// A string, bytes, or a message that is left out when empty.
    pub fn field(self, tag: u32, value: impl AsRef<[u8]>) -> Self {
        if value.as_ref().is_empty() && self.encoding == Encoding::Compact {
            self
        } else {
            self.repeated(tag, [value])
        }
    }

    pub fn repeated(
        mut self,
        tag: u32,
        values: impl IntoIterator<Item = impl AsRef<[u8]>>,
    ) -> Self {
        for value in values {
            encode_key(tag, WireType::LengthDelimited, &mut self.bytes);
            encode_varint(value.as_ref().len() as u64, &mut self.bytes);
            self.bytes.extend_from_slice(value.as_ref());
        }
        self
    }

    pub fn finish(self) -> Vec<u8> {
        self.bytes
    }
}

impl AsRef<[u8]> for Writer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}
