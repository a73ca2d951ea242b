//! Durations in Go's spelling. The host compiles this file too.

use std::time::Duration;

/// Reads `10s`, `1m30s`, `1.5h` or `0`, as Go's `time.ParseDuration` does, up to ten years.
pub fn duration(text: &str) -> Result<Duration, String> {
    const LONGEST_SECONDS: f64 = 10.0 * 365.0 * 86_400.0;
    let wrong = || format!("{text:?} is not a duration: write it like 500ms, 10s or 1m30s");
    let mut rest = text.strip_prefix('+').unwrap_or(text);
    if rest == "0" {
        return Ok(Duration::ZERO);
    }
    let is_number = |c: char| c.is_ascii_digit() || c == '.';
    let mut seconds = 0.0;
    loop {
        let (number, after) = rest.split_at(rest.find(|c| !is_number(c)).ok_or_else(wrong)?);
        let (unit, after) = after.split_at(after.find(is_number).unwrap_or(after.len()));
        let scale = match unit {
            "ns" => 1e-9,
            "us" | "µs" | "μs" => 1e-6,
            "ms" => 1e-3,
            "s" => 1.0,
            "m" => 60.0,
            "h" => 3600.0,
            _ => return Err(wrong()),
        };
        seconds += number.parse::<f64>().map_err(|_| wrong())? * scale;
        rest = after;
        if rest.is_empty() {
            break;
        }
    }
    if seconds > LONGEST_SECONDS {
        return Err(format!("{text} is longer than ten years"));
    }
    Ok(Duration::from_nanos((seconds * 1e9).round() as u64))
}
