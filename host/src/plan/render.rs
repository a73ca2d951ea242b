//! A plan as coloured text.

use std::fmt;

use anstyle::{AnsiColor, Style};

use super::{Change, Plan, Verdict};
use crate::plugins::version::short;
use crate::text::printable;

const BOLD: Style = Style::new().bold();
const GREEN: Style = AnsiColor::Green.on_default();
const YELLOW: Style = AnsiColor::Yellow.on_default();
const RED: Style = AnsiColor::Red.on_default();

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let notes = |f: &mut fmt::Formatter<'_>, notes: &[String]| {
            notes
                .iter()
                .try_for_each(|note| writeln!(f, "  {YELLOW}!{YELLOW:#} {}", printable(note)))
        };
        for plugin in &self.plugins {
            let (style, verdict) = match plugin.verdict {
                Verdict::Accepted => (GREEN, "would run"),
                Verdict::Forced => (YELLOW, "would be forced to run"),
                Verdict::Deferred => (YELLOW, "would be deferred"),
                Verdict::Refused => (RED, "would be refused"),
            };
            let version = plugin
                .version
                .as_deref()
                .map(|digest| format!(" version {}", printable(short(digest))))
                .unwrap_or_default();
            writeln!(
                f,
                "plugin {BOLD}{}{BOLD:#}{} {style}{verdict}{style:#}",
                printable(&plugin.name),
                version
            )?;
            notes(f, &plugin.notes)?;
        }
        for node in &self.nodes {
            writeln!(f, "\nnode {BOLD}{}{BOLD:#}", printable(&node.name))?;
            node.changes.iter().try_for_each(|change| writeln!(f, "  {change}"))?;
            notes(f, &node.notes)?;
        }
        if !self.others.is_empty() {
            writeln!(f)?;
        }
        for other in &self.others {
            writeln!(
                f,
                "{} {BOLD}{}{BOLD:#}: {}",
                printable(&other.kind),
                printable(&other.name),
                printable(&other.change)
            )?;
        }
        let changed = self.nodes.iter().filter(|node| !node.changes.is_empty()).count();
        let condition = if changed > 0
            && self.has_refusal()
            && self.plugins.iter().all(|plugin| plugin.version.is_some())
        {
            " if it were forced"
        } else {
            ""
        };
        write!(
            f,
            "\n{changed} of {} nodes would change{condition}. Nothing was written.",
            self.node_count
        )
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let value =
            |value: &String| if value.is_empty() { "\"\"".to_owned() } else { printable(value) };
        let (style, sign, text) = match (&self.before, &self.after) {
            (Some(before), Some(after)) => {
                (YELLOW, '~', format!("{} → {}", value(before), value(after)))
            }
            (None, Some(after)) => (GREEN, '+', value(after)),
            (before, None) => (RED, '-', before.as_ref().map(value).unwrap_or_default()),
        };
        let name = if self.kind == "field" {
            self.key.clone()
        } else {
            format!("{} {}", self.kind, self.key)
        };
        write!(f, "{style}{sign} {} = {text}{style:#}", printable(&name))
    }
}
