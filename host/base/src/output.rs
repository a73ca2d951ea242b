//! How a command prints its result: as text for people, or as JSON.

use std::io::Write;

#[derive(Debug, Clone, Copy, clap::Args)]
pub struct Output {
    /// How to print the result
    #[arg(short = 'o', long = "output", value_name = "FORMAT", default_value = "text")]
    pub format: Format,
}

#[derive(Debug, Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

impl Output {
    pub fn is_json(self) -> bool {
        self.format == Format::Json
    }

    /// Prints `value` as JSON, or else what `text` gives, whose colours reach only a terminal.
    pub fn print<T: serde::Serialize>(
        self,
        value: &T,
        text: impl FnOnce(&T) -> String,
    ) -> anyhow::Result<()> {
        let text = if self.is_json() { serde_json::to_string_pretty(value)? } else { text(value) };
        Ok(writeln!(anstream::stdout(), "{}", text.trim_end())?)
    }
}
