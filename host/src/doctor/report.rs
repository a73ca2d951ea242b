//! The findings, as data and as text for a terminal.

use std::fmt::Write;

use anstyle::{AnsiColor, Style};
use serde::Serialize;
use wasm_ccm_base::text::printable;

use crate::builtin::provider::PROVIDERS;

/// Of one finding. The rest are counted.
const MOST_DETAILS: usize = 10;
const CHECK_WIDTH: usize = 12;

#[derive(Debug, Serialize)]
pub struct Report {
    /// Whether nothing failed.
    pub healthy: bool,
    pub findings: Vec<CheckResult>,
}

/// Its texts are printable, wherever they came from.
#[derive(Debug, Serialize)]
pub struct CheckResult {
    pub check: &'static str,
    pub level: Level,
    pub summary: String,
    pub details: Vec<String>,
    /// A sentence, then any lines to copy.
    pub fix: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Ok,
    /// The facts could not be had.
    Skipped,
    Warning,
    Failure,
}

impl Level {
    pub fn of(self, check: &'static str, summary: impl AsRef<str>) -> CheckResult {
        let summary = printable(summary.as_ref());
        CheckResult { check, level: self, summary, details: Vec::new(), fix: Vec::new() }
    }

    fn mark(self) -> (&'static str, Style) {
        match self {
            Self::Ok => ("ok", AnsiColor::Green.on_default()),
            Self::Skipped => ("skip", Style::new().dimmed()),
            Self::Warning => ("warn", AnsiColor::Yellow.on_default().bold()),
            Self::Failure => ("FAIL", AnsiColor::Red.on_default().bold()),
        }
    }
}

impl CheckResult {
    /// Adds to the fix what it takes on each provider's platform.
    pub fn hints(self) -> Self {
        let hints = PROVIDERS.iter().filter_map(|provider| provider.hints.get(self.check));
        hints.flatten().fold(self, Self::fix)
    }

    pub fn details(mut self, details: impl IntoIterator<Item = String>) -> Self {
        self.details.extend(details.into_iter().map(|detail| printable(&detail)));
        self
    }

    pub fn fix(mut self, line: impl AsRef<str>) -> Self {
        self.fix.push(printable(line.as_ref()));
        self
    }
}

impl Report {
    pub fn new(findings: Vec<CheckResult>) -> Self {
        Self { healthy: findings.iter().all(|it| it.level != Level::Failure), findings }
    }

    pub fn render(&self) -> String {
        let (bold, cyan) = (Style::new().bold(), AnsiColor::Cyan.on_default());
        let margin = " ".repeat(CHECK_WIDTH + 8);
        let mut out = String::new();
        for CheckResult { check, level, summary, details, fix } in &self.findings {
            let (mark, colour) = level.mark();
            let _ = writeln!(
                out,
                "{colour}{mark:4}{colour:#}  {bold}{check:CHECK_WIDTH$}{bold:#}  {summary}"
            );
            for detail in details.iter().take(MOST_DETAILS) {
                let _ = writeln!(out, "{margin}{detail}");
            }
            if details.len() > MOST_DETAILS {
                let _ =
                    writeln!(out, "{margin}and {} more: see -o json", details.len() - MOST_DETAILS);
            }
            for (index, line) in fix.iter().enumerate() {
                let label = if index == 0 { "fix:" } else { "" };
                let _ = writeln!(out, "{margin}{cyan}{label:4}{cyan:#} {line}");
            }
        }
        let number = |level| self.findings.iter().filter(|it| it.level == level).count();
        let (failures, warnings) =
            (count(number(Level::Failure), "failure"), count(number(Level::Warning), "warning"));
        format!("{out}\n{bold}{failures}, {warnings}, {} skipped{bold:#}", number(Level::Skipped))
    }
}

/// Such as `1 Node` or `2 Nodes`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// The first few of many names.
pub fn some_of(names: &[&str]) -> String {
    match names.split_at_checked(5) {
        Some((first, rest @ [_, ..])) => format!("{} and {} more", first.join(", "), rest.len()),
        _ => names.join(", "),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_text_is_aligned_bounded_and_cannot_drive_a_terminal() {
        let details = (0..12).map(|number| format!("w{number}\x1b[2J"));
        let failure = Level::Failure.of("nodes", "stuck").details(details).fix("run").fix("this");
        let report = Report::new(vec![Level::Ok.of("api", "fine"), failure]);
        let text = anstream::adapter::strip_str(&report.render()).to_string();
        let lines: Vec<&str> = text.lines().collect();
        assert!(!report.healthy);
        assert_eq!(
            lines[..3],
            [
                "ok    api           fine",
                "FAIL  nodes         stuck",
                "                    w0\\u{1b}[2J"
            ]
        );
        let last: Vec<&str> = lines[12..].iter().map(|line| line.trim()).collect();
        assert_eq!(
            last,
            ["and 2 more: see -o json", "fix: run", "this", "", "1 failure, 0 warnings, 0 skipped"]
        );
    }
}
