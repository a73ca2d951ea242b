//! Values of annotations and settings, in the spellings that a CCM written in Go accepts.
//!
//! An error quotes the text, so parse no secret with these.
//!
//! ```
//! use wasm_ccm_sdk::parse;
//!
//! assert_eq!(parse::duration("1m30s").unwrap().as_secs(), 90);
//! assert_eq!(parse::choice(&["tcp", "http"])("HTTP"), Ok("http"));
//! assert_eq!(parse::list("a, b,").unwrap(), ["a", "b"]);
//! assert_eq!(parse::number(1..=9)("0").unwrap_err(), "\"0\" is not a whole number from 1 to 9");
//! assert!(parse::boolean("yes").is_err() && parse::yaml_boolean("yes") == Ok(true));
//! ```

mod duration;

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;

pub use duration::duration;

/// A value, or what is wrong with its text.
pub type Parsed<T> = Result<T, String>;

/// Any text.
pub fn text(text: &str) -> Parsed<String> {
    Ok(text.to_owned())
}

/// Only Go's spellings. A CCM that never acted on an annotation's `yes` must not start to.
pub fn boolean(text: &str) -> Parsed<bool> {
    match text {
        "1" | "t" | "T" | "true" | "True" | "TRUE" => Ok(true),
        "0" | "f" | "F" | "false" | "False" | "FALSE" => Ok(false),
        _ => Err(format!("{text:?} is neither true nor false")),
    }
}

/// Also `yes`, `no`, `on` and `off`, in any letter case: for YAML that is read as text.
pub fn yaml_boolean(text: &str) -> Parsed<bool> {
    match text.to_ascii_lowercase().as_str() {
        "1" | "t" | "true" | "y" | "yes" | "on" => Ok(true),
        "0" | "f" | "false" | "n" | "no" | "off" => Ok(false),
        _ => Err(format!("{text:?} is neither true nor false")),
    }
}

/// A whole number in the range.
pub fn number<T>(range: RangeInclusive<T>) -> impl Fn(&str) -> Parsed<T>
where
    T: FromStr + PartialOrd + Display,
{
    move |text| {
        text.parse().ok().filter(|number| range.contains(number)).ok_or_else(|| {
            format!("{text:?} is not a whole number from {} to {}", range.start(), range.end())
        })
    }
}

/// A comma-separated list.
pub fn list(text: &str) -> Parsed<Vec<String>> {
    Ok(text.split(',').map(str::trim).filter(|item| !item.is_empty()).map(str::to_owned).collect())
}

/// One of `choices`, in any letter case.
pub fn choice(choices: &'static [&'static str]) -> impl Fn(&str) -> Parsed<&'static str> {
    move |text| {
        let found = choices.iter().find(|choice| choice.eq_ignore_ascii_case(text));
        found.copied().ok_or_else(|| format!("{text:?} is not one of {}", choices.join(", ")))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn durations_need_a_unit() {
        for (text, seconds) in [("0", 0), ("15s", 15), ("1m30s", 90), ("1.5h", 5400), ("2000ms", 2)]
        {
            assert_eq!(duration(text), Ok(Duration::from_secs(seconds)), "{text}");
        }
        for text in ["", "15", "s", "-1s", "1 s", "1d", "1s5", "1..5s"] {
            assert!(duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn durations_follow_go() {
        for (text, millis) in
            [("0", 0), ("1m30s", 90_000), ("1.5h", 5_400_000), (".5s", 500), ("300ms", 300)]
        {
            assert_eq!(duration(text), Ok(Duration::from_millis(millis)));
        }
        for text in ["", "10", "s", "-1s", "1d", "1m30", "1..2s", "99999999999999999999h"] {
            assert!(duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_duration_is_the_sum_of_its_parts_and_junk_never_panics() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let (h, m, s) = (random.u64(..99), random.u64(..99), random.u64(..99));
            let sum = Duration::from_secs(h * 3600 + m * 60 + s);
            assert_eq!(duration(&format!("{h}h{m}m{s}s")), Ok(sum));
            let alphabet = ['9', '0', '.', 'h', 'm', 's', 'µ', 'é', '-'];
            let junk: String =
                (0..random.usize(..30)).filter_map(|_| random.choice(alphabet)).collect();
            assert!(duration(&junk).is_err() || !junk.contains(['é', '-']), "{junk}");
        }
    }
}
