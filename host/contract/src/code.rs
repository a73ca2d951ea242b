//! A plugin's bytes, named by their digest.

use std::fmt;
use std::io::{self, Read};
use std::sync::Arc;

use bytes::Bytes;
use ring::digest::{Context, SHA256};
use ruzstd::decoding::StreamingDecoder;
use wasm_ccm_config::units::size_text;

use crate::LoadError;

const COMPONENT_HEADER: &[u8] = b"\0asm\x0d\0\x01\0";
const MODULE_HEADER: &[u8] = b"\0asm\x01\0\0\0";
const GZIP_MAGIC: &[u8] = b"\x1f\x8b";
const ZSTD_MAGIC: &[u8] = b"\x28\xb5\x2f\xfd";

/// The decoder holds a whole window in memory. `zstd -19` uses a quarter of this.
const ZSTD_WINDOW_LIMIT: u64 = 32 << 20;

/// A component as it was delivered. It is kept packed, and not yet known to be valid.
#[derive(Clone)]
pub struct Code {
    packed: Bytes,
    digest: Arc<str>,
    size: usize,
}

impl Code {
    /// The largest component, packed or not.
    pub const SIZE_LIMIT: usize = 64 << 20;

    /// Takes a plain, gzip or zstd component. It reads all of it, so call it where blocking is fine.
    pub fn new(bytes: impl Into<Bytes>) -> Result<Self, LoadError> {
        let packed = bytes.into();
        let mut hash = Context::new(&SHA256);
        let size = read_component(&packed, |chunk| hash.update(chunk))?;
        Ok(Self { packed, digest: format!("sha256:{}", hex::encode(hash.finish())).into(), size })
    }

    /// For a component whose digest the build computed, so that its pages stay untouched.
    pub fn embedded(component: &'static [u8], digest: &str) -> Self {
        Self { packed: Bytes::from_static(component), digest: digest.into(), size: component.len() }
    }

    /// `sha256:HEX` of the unpacked component.
    pub fn digest(&self) -> &str {
        &self.digest
    }

    /// The length of the unpacked component.
    pub fn size(&self) -> usize {
        self.size
    }

    /// The bytes as they were given.
    pub fn packed(&self) -> &Bytes {
        &self.packed
    }

    /// The plain component.
    pub fn unpack(&self) -> Result<Vec<u8>, LoadError> {
        unpack(&self.packed)
    }
}

impl fmt::Debug for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.digest)
    }
}

pub fn unpack(packed: &[u8]) -> Result<Vec<u8>, LoadError> {
    let mut component = Vec::new();
    read_component(packed, |chunk| component.extend_from_slice(chunk))?;
    component.shrink_to_fit();
    Ok(component)
}

/// Hands over the unpacked bytes piece by piece, and returns their number.
fn read_component(packed: &[u8], mut take: impl FnMut(&[u8])) -> Result<usize, LoadError> {
    if packed.len() > Code::SIZE_LIMIT {
        return Err(too_large());
    }
    let mut reader: Box<dyn Read> = if packed.starts_with(GZIP_MAGIC) {
        Box::new(flate2::bufread::MultiGzDecoder::new(packed))
    } else if packed.starts_with(ZSTD_MAGIC) {
        Box::new(
            StreamingDecoder::new_with_max_window_size(packed, ZSTD_WINDOW_LIMIT)
                .map_err(|error| damaged(io::Error::other(error)))?,
        )
    } else {
        Box::new(packed)
    };

    let mut header = Vec::new();
    (&mut reader).take(COMPONENT_HEADER.len() as u64).read_to_end(&mut header).map_err(damaged)?;
    check_header(&header)?;
    take(&header);

    let mut size = header.len();
    let mut buffer = vec![0; 64 << 10];
    loop {
        let length = reader.read(&mut buffer).map_err(damaged)?;
        size += length;
        match length {
            0 => return Ok(size),
            _ if size > Code::SIZE_LIMIT => return Err(too_large()),
            _ => take(&buffer[..length]),
        }
    }
}

fn check_header(header: &[u8]) -> Result<(), LoadError> {
    let fault = match header {
        COMPONENT_HEADER => return Ok(()),
        [] => "the code is empty",
        MODULE_HEADER => "the code is a core WebAssembly module, not a component",
        _ if header.starts_with(b"AGFzbQ") || header.starts_with(b"H4sI") => {
            "the code is base64 text, so it was encoded once too often"
        }
        _ => "the code is not a WebAssembly component, plain or packed with gzip or zstd",
    };
    Err(LoadError::Invalid(format!("{fault}: use the file that `wasm-ccm plugin build` makes")))
}

fn too_large() -> LoadError {
    let limit = size_text(Code::SIZE_LIMIT);
    LoadError::Invalid(format!("the code is larger than {limit}, the limit for a component"))
}

fn damaged(error: io::Error) -> LoadError {
    LoadError::Invalid(format!("the code cannot be unpacked ({error}): pack it again"))
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use proptest::prelude::*;
    use ruzstd::encoding::{CompressionLevel, compress_to_vec};

    use super::*;

    fn gzip(bytes: &[u8]) -> Vec<u8> {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(bytes).unwrap();
        encoder.finish().unwrap()
    }

    fn refusal(bytes: Vec<u8>) -> String {
        Code::new(bytes).unwrap_err().to_string()
    }

    #[test]
    fn other_files_are_named_for_what_they_are() {
        assert!(refusal(Vec::new()).contains("empty"));
        assert!(refusal(gzip(MODULE_HEADER)).contains("core WebAssembly module"));
        assert!(refusal(b"AGFzbQ0AAQA=".to_vec()).contains("base64"));
        assert!(refusal(b"\x7fELF\x02\x01\x01\0".to_vec()).contains("not a WebAssembly component"));
        assert!(refusal(gzip(COMPONENT_HEADER)[..20].to_vec()).contains("cannot be unpacked"));
    }

    #[test]
    fn unpacking_stops_at_the_size_limit() {
        let bomb = [gzip(COMPONENT_HEADER), gzip(&vec![0; 1 << 20]).repeat(1024)].concat();
        assert!(refusal(bomb).contains("larger than 64Mi"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 32, ..wasm_ccm_testing::seeded() })]

        #[test]
        fn packing_changes_neither_digest_nor_content(body: Vec<u8>) {
            let plain = [COMPONENT_HEADER, &body].concat();
            let digest = format!("sha256:{}", hex::encode(ring::digest::digest(&SHA256, &plain)));
            let zstd = compress_to_vec(plain.as_slice(), CompressionLevel::Fastest);
            for packed in [plain.clone(), gzip(&plain), zstd] {
                let code = Code::new(packed).unwrap();
                prop_assert_eq!(code.digest(), &digest);
                prop_assert_eq!(&code.unpack().unwrap(), &plain);
            }
        }

        #[test]
        fn noise_after_a_magic_number_is_refused(noise: Vec<u8>) {
            for magic in [GZIP_MAGIC, ZSTD_MAGIC] {
                prop_assert!(Code::new([magic, &noise].concat()).is_err());
            }
        }
    }
}
