//! Values of variables and annotations, in the spellings that Go accepts.

use std::time::Duration;

pub type Parsed<T> = Result<T, String>;

pub fn text(text: &str) -> Parsed<String> {
    Ok(text.to_owned())
}

/// Only Go's spellings. The Hetzner CCM never acted on an annotation's `yes`, so a takeover must not.
pub fn boolean(text: &str) -> Parsed<bool> {
    match text {
        "1" | "t" | "T" | "true" | "True" | "TRUE" => Ok(true),
        "0" | "f" | "F" | "false" | "False" | "FALSE" => Ok(false),
        _ => Err(format!("{text:?} is neither true nor false")),
    }
}

/// For settings, since the config is read as text.
pub fn yaml_boolean(text: &str) -> Parsed<bool> {
    match text.to_ascii_lowercase().as_str() {
        "1" | "t" | "true" | "y" | "yes" | "on" => Ok(true),
        "0" | "f" | "false" | "n" | "no" | "off" => Ok(false),
        _ => Err(format!("{text:?} is neither true nor false")),
    }
}

pub fn number(text: &str) -> Parsed<u16> {
    text.parse().map_err(|_| format!("{text:?} is not a whole number up to 65535"))
}

pub fn id(text: &str) -> Parsed<u64> {
    text.parse().ok().filter(|id| *id > 0).ok_or_else(|| format!("{text:?} is not a numeric ID"))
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

/// Such as `15s`, `1m30s` or `1.5h`.
pub fn duration(text: &str) -> Parsed<Duration> {
    let error = || format!("{text:?} is not a duration: write it with a unit, as in 15s or 1m30s");
    if text == "0" {
        return Ok(Duration::ZERO);
    }
    let is_numeric = |character: char| character.is_ascii_digit() || character == '.';
    let (mut rest, mut seconds) = (text, 0.0);
    loop {
        let (amount, after) = rest.split_at(rest.find(|c| !is_numeric(c)).ok_or_else(error)?);
        let (unit, after) = after.split_at(after.find(is_numeric).unwrap_or(after.len()));
        let scale = match unit {
            "ns" => 1e-9,
            "us" | "µs" => 1e-6,
            "ms" => 1e-3,
            "s" => 1.0,
            "m" => 60.0,
            "h" => 3600.0,
            _ => return Err(error()),
        };
        seconds += amount.parse::<f64>().map_err(|_| error())? * scale;
        rest = after;
        if rest.is_empty() {
            return Duration::try_from_secs_f64(seconds).map_err(|_| error());
        }
    }
}

#[cfg(test)]
mod tests {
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
