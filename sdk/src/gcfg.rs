//! The INI syntax of Go's gcfg, in which many CCMs take their `--cloud-config`.
//!
//! No error quotes a value: it may be secret.
//!
//! ```
//! use wasm_ccm_sdk::gcfg;
//!
//! let entries = gcfg::parse("[Global]\nRegion = north ; a comment\n[Class \"DMZ\"]\ninternal")?;
//! assert_eq!((&*entries[0].section, &*entries[0].key), ("global", "region"));
//! assert_eq!(entries[0].value.as_deref(), Some("north"));
//! assert_eq!((entries[1].subsection("class"), entries[1].boolean()?), (Some("DMZ"), true));
//! # Ok::<(), String>(())
//! ```

use std::iter::Peekable;
use std::str::Chars;

/// One key of the file.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Entry {
    /// Counted from 1.
    pub line: usize,
    /// In lower case. Any subsection follows after a space, as it was written.
    pub section: String,
    /// In lower case.
    pub key: String,
    /// None for a key without `=`.
    pub value: Option<String>,
}

impl Entry {
    /// The `NAME` of `[section "NAME"]`, if the entry is under such a header.
    pub fn subsection(&self, section: &str) -> Option<&str> {
        let (own, name) = self.section.split_once(' ')?;
        own.eq_ignore_ascii_case(section).then_some(name)
    }

    /// The value as gcfg reads a switch: a key without `=` is on. Put line and key before the error.
    pub fn boolean(&self) -> Result<bool, String> {
        match self.value.as_deref().map(str::to_ascii_lowercase).as_deref() {
            None | Some("true" | "yes" | "on" | "1") => Ok(true),
            Some("false" | "no" | "off" | "0") => Ok(false),
            _ => Err("must be true or false".into()),
        }
    }
}

/// The keys in the file's order. In gcfg a repeated key adds to a list, and replaces any other value.
pub fn parse(text: &str) -> Result<Vec<Entry>, String> {
    let mut reader =
        Reader { rest: text.trim_start_matches('\u{feff}').chars().peekable(), line: 1 };
    reader.entries().map_err(|problem| format!("line {}: {problem}", reader.line))
}

struct Reader<'a> {
    rest: Peekable<Chars<'a>>,
    line: usize,
}

/// Wider than gcfg's, since text pasted from a web page has no-break spaces.
fn is_blank(letter: &char) -> bool {
    letter.is_whitespace() && *letter != '\n'
}

fn ends_content(letter: &char) -> bool {
    matches!(letter, '\n' | ';' | '#')
}

impl Reader<'_> {
    fn entries(&mut self) -> Result<Vec<Entry>, &'static str> {
        let (mut entries, mut section) = (Vec::new(), None);
        loop {
            self.skip_blanks();
            if self.rest.next_if_eq(&'[').is_some() {
                section = Some(self.section()?);
            } else if !self.at_end_of_content() {
                let line = self.line;
                let key = self.name().ok_or("expected [global] or `key = value`")?;
                let section =
                    section.clone().ok_or("put the line [global] before the first key")?;
                entries.push(Entry { line, section, key, value: self.assignment()? });
            }
            if !self.rest.any(|letter| letter == '\n') {
                return Ok(entries);
            }
            self.line += 1;
        }
    }

    fn skip_blanks(&mut self) {
        while self.rest.next_if(is_blank).is_some() {}
    }

    fn at_end_of_content(&mut self) -> bool {
        self.skip_blanks();
        self.rest.peek().is_none_or(ends_content)
    }

    fn name(&mut self) -> Option<String> {
        self.skip_blanks();
        let mut name = String::from(self.rest.next_if(|letter| letter.is_alphabetic())?);
        while let Some(letter) = self.rest.next_if(|c| c.is_alphanumeric() || *c == '-') {
            name.push(letter);
        }
        self.skip_blanks();
        Some(name.to_lowercase())
    }

    fn section(&mut self) -> Result<String, &'static str> {
        const FORM: &str = "a section header stands alone on its line, like [global]";
        let mut section = self.name().ok_or(FORM)?;
        if self.rest.next_if_eq(&'"').is_some() {
            section.push(' ');
            self.quoted(&mut section)?;
            self.skip_blanks();
        }
        let closed = self.rest.next_if_eq(&']').is_some() && self.at_end_of_content();
        if closed { Ok(section) } else { Err(FORM) }
    }

    fn assignment(&mut self) -> Result<Option<String>, &'static str> {
        if self.at_end_of_content() {
            return Ok(None);
        }
        match self.rest.next() {
            Some('=') => self.value().map(Some),
            Some('_') => Err("a key cannot hold `_`: write `-`, as in project-id"),
            _ => Err("expected `=` after the key"),
        }
    }

    fn value(&mut self) -> Result<String, &'static str> {
        self.skip_blanks();
        let (mut value, mut without_trailing_blanks) = (String::new(), 0);
        while let Some(letter) = self.rest.next_if(|letter| !ends_content(letter)) {
            match letter {
                '\r' => {}
                '"' => self.quoted(&mut value)?,
                '\\' => {
                    self.rest.next_if_eq(&'\r');
                    match self.rest.next() {
                        Some('\n') => self.line += 1,
                        Some('"') => value.push('"'),
                        _ => {
                            return Err("outside quotes, `\\` may only end a line or precede `\"`");
                        }
                    }
                }
                _ => value.push(letter),
            }
            if !is_blank(&letter) {
                without_trailing_blanks = value.len();
            }
        }
        value.truncate(without_trailing_blanks);
        Ok(value)
    }

    /// Reads up to and including the closing quote.
    fn quoted(&mut self, text: &mut String) -> Result<(), &'static str> {
        loop {
            match self.rest.next() {
                Some('"') => return Ok(()),
                None | Some('\n') => return Err("a quote is not closed on its line"),
                Some('\r') => {}
                Some('\\') => text.push(match self.rest.next() {
                    Some('n') => '\n',
                    Some('t') => '\t',
                    Some(letter @ ('\\' | '"')) => letter,
                    _ => return Err(r#"inside quotes the only escapes are \\, \", \n and \t"#),
                }),
                Some(letter) => text.push(letter),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn value_of(line: &str) -> Result<Option<String>, String> {
        Ok(parse(&format!("[global]\n{line}"))?.remove(0).value)
    }

    #[test]
    fn values_follow_gcfg() {
        for (line, expected) in [
            ("a", None),
            ("a ; b", None),
            ("a =", Some("")),
            ("a =  b  c \t# d", Some("b  c")),
            ("a\u{a0}=\u{a0}b\u{a0}", Some("b")),
            ("a = b;c", Some("b")),
            (r#"a = x" ;# "y"#, Some("x ;# y")),
            (r#"a = " b ""#, Some(" b ")),
            ("a = 'b'", Some("'b'")),
            (r#"a = "\\\"\n\t""#, Some("\\\"\n\t")),
            (r#"a = {\"b\":1}"#, Some(r#"{"b":1}"#)),
            ("a = b\\\r\n c\r\n", Some("b c")),
        ] {
            assert_eq!(value_of(line).unwrap().as_deref(), expected, "{line}");
        }
    }

    #[test]
    fn errors_name_the_line_and_never_the_value() {
        for (text, expected) in [
            ("a = hunter2", "line 1: put the line [global]"),
            ("[global]\nproject_id = hunter2", "line 2: a key cannot hold `_`"),
            ("[global]\na: hunter2", "line 2: expected `=`"),
            ("[global]\na = b\\\n\"hunter2\n", "line 3: a quote is not closed"),
            ("[global]\na = hunter2\\x", "line 2: outside quotes"),
            ("[global]\na = \"hunter2\\x\"", "line 2: inside quotes"),
            ("\n[global] a = hunter2", "line 2: a section header"),
            ("{\"a\": \"hunter2\"}", "line 1: expected [global]"),
        ] {
            let error = parse(text).unwrap_err();
            assert!(error.starts_with(expected) && !error.contains("hunter2"), "{error}");
        }
    }

    fn noise(random: &mut fastrand::Rng) -> String {
        let letters: Vec<char> = "aZ9é-_=[]\"'\\;# \t\n".chars().collect();
        (0..random.usize(..12)).filter_map(|_| random.choice(&letters)).collect()
    }

    #[test]
    fn any_value_survives_quoting_however_the_file_is_saved() {
        let mut random = fastrand::Rng::with_seed(5);
        for _ in 0..2000 {
            let value = noise(&mut random);
            let mut any = |choices: [&'static str; 2]| choices[random.usize(..2)];
            let (bom, end) = (any(["", "\u{feff}"]), any(["\n", "\r\n"]));
            let (header, key) = (any(["[global]", " [ GLOBAL ] ;"]), any(["a-b=", "\tA-B = "]));
            let tail = any(["", " # \"comment\\"]);
            let entries = parse(&format!("{bom}{header}{end}{key}{value:?}{tail}{end}"));
            let (section, key) = ("global".into(), "a-b".into());
            assert_eq!(entries, Ok(vec![Entry { line: 2, section, key, value: Some(value) }]));
        }
    }

    #[test]
    fn line_endings_never_change_what_any_text_means() {
        let mut random = fastrand::Rng::with_seed(8);
        for _ in 0..5000 {
            let text = format!("[global]\na={}\n{}", noise(&mut random), noise(&mut random));
            assert_eq!(parse(&text), parse(&text.replace('\n', "\r\n")), "{text:?}");
        }
    }
}
