//! Durations in Go's spelling and sizes in Kubernetes's, for flags and config files.

#[path = "../../../sdk/src/parse/duration.rs"]
mod go;

use std::time::Duration;

use serde::{Deserialize, Deserializer, de::Error};

pub use go::duration as parse_duration;

/// Reads `64Mi`, `512Ki`, `1Gi` or a plain number of bytes. `MiB` and the like work too.
pub(crate) fn parse_size(text: &str) -> Result<usize, String> {
    let (number, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let shift = match unit.trim().trim_end_matches('B') {
        "" => Some(0),
        "Ki" => Some(10),
        "Mi" => Some(20),
        "Gi" => Some(30),
        _ => None,
    };
    shift
        .and_then(|shift| number.parse::<usize>().ok()?.checked_mul(1 << shift))
        .ok_or_else(|| format!("{text:?} is not a size: write it like 512Ki, 64Mi or 1Gi"))
}

/// A size as the host config spells it, rounded down.
pub fn size_text(bytes: usize) -> String {
    match bytes {
        0..1024 => format!("{bytes} bytes"),
        1024..0x10_0000 => format!("{}Ki", bytes >> 10),
        _ => format!("{}Mi", bytes >> 20),
    }
}

/// For `#[serde(deserialize_with)]`.
pub fn duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    parse_duration(&String::deserialize(deserializer)?).map_err(D::Error::custom)
}

/// For `#[serde(deserialize_with)]`.
pub fn size<'de, D: Deserializer<'de>>(deserializer: D) -> Result<usize, D::Error> {
    parse_size(&String::deserialize(deserializer)?).map_err(D::Error::custom)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn sizes_follow_kubernetes() {
        assert_eq!(parse_size("64Mi"), Ok(64 << 20));
        assert_eq!(parse_size("2 KiB"), Ok(2048));
        assert_eq!(parse_size("100"), Ok(100));
        assert!(parse_size("1.5M").is_err());
    }

    proptest! {
        #![proptest_config(wasm_ccm_testing::seeded())]

        #[test]
        fn a_duration_is_the_sum_of_its_parts(hours in 0..999u64, seconds in 0..999u64, millis in 0..1000u64) {
            let sum = Duration::from_millis((hours * 3600 + seconds) * 1000 + millis);
            prop_assert_eq!(parse_duration(&format!("{hours}h{seconds}s{millis}ms")), Ok(sum));
            prop_assert_eq!(parse_duration(&format!("{seconds}.{millis:03}s{hours}h")), Ok(sum));
        }

        #[test]
        fn a_size_is_exact_or_refused(number: u64, cut in 0..64u32, unit in 0..4usize) {
            let number = number >> cut;
            let bytes = usize::try_from(u128::from(number) << (10 * unit)).ok();
            prop_assert_eq!(parse_size(&format!("{number}{}", ["", "Ki", "Mi", "Gi"][unit])).ok(), bytes);
        }
    }
}
