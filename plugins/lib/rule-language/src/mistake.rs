//! Mistakes in a config, each with its line and, where one is near, the name that was meant.

use std::fmt;

use wasm_ccm_sdk::config::nearest;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Mistake {
    pub line: usize,
    pub message: String,
}

impl Mistake {
    pub fn new(line: usize, message: impl Into<String>) -> Self {
        Self { line, message: message.into() }
    }

    /// Says which part of the config the mistake is in.
    pub fn within(self, part: &str) -> Self {
        Self { message: format!("{part}: {}", self.message), ..self }
    }
}

impl fmt::Display for Mistake {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "line {}: {}", self.line, self.message)
    }
}

/// Says that `word` is no known `kind`, and what to write instead.
pub fn unknown(kind: &str, word: &str, known: &[&str]) -> String {
    let word = shorten(word);
    match nearest(&word, known.iter().copied()) {
        Some(name) => format!("unknown {kind} `{word}`; did you mean `{name}`?"),
        None => format!("unknown {kind} `{word}`; use one of {}", known.join(", ")),
    }
}

/// Keeps a quoted text short enough that the advice after it still fits in an Event.
pub fn shorten(text: &str) -> String {
    match text.char_indices().nth(80) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}
