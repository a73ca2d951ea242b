//! Typed values from a Service's annotations, with warnings for those that are misspelt.
//!
//! ```
//! use wasm_ccm_sdk::annotations::Annotations;
//! use wasm_ccm_sdk::{Service, parse};
//!
//! let mut service = Service::new("shop", "web", "1");
//! service.annotations.push(("lb.example.com/retries".into(), "3".into()));
//! service.annotations.push(("lb.example.com/intenral".into(), "true".into()));
//!
//! let annotations = Annotations::new(&service, "lb.example.com/");
//! assert_eq!(annotations.get("retries", parse::number(0..=5)), Ok(Some(3)));
//! assert_eq!(annotations.get("internal", parse::boolean), Ok(None));
//! assert_eq!(
//!     annotations.unknown(&[])[0].message,
//!     "lb.example.com/intenral is not known; did you mean internal?"
//! );
//! ```

use std::cell::RefCell;

use crate::{Service, Warning, config};

/// The annotations of one Service under one prefix. It remembers which names were asked for.
pub struct Annotations<'a> {
    service: &'a Service,
    prefix: &'a str,
    asked: RefCell<Vec<String>>,
}

impl<'a> Annotations<'a> {
    /// `prefix` is put before each name as it is, so it usually ends in `/`.
    pub fn new(service: &'a Service, prefix: &'a str) -> Self {
        Self { service, prefix, asked: RefCell::default() }
    }

    /// The value without surrounding blanks. It may be empty.
    pub fn text(&self, name: &str) -> Option<&'a str> {
        let mut asked = self.asked.borrow_mut();
        if !asked.iter().any(|known| known == name) {
            asked.push(name.to_owned());
        }
        self.service.annotation(&format!("{}{name}", self.prefix)).map(str::trim)
    }

    /// The value as read by one of [`parse`](crate::parse)'s functions or your own; `None` if it is
    /// unset or empty. The error names the annotation.
    pub fn get<T>(
        &self,
        name: &str,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Result<Option<T>, String> {
        let value = self.text(name).filter(|text| !text.is_empty()).map(parse).transpose();
        value.map_err(|problem| format!("annotation {}{name}: {problem}", self.prefix))
    }

    /// A warning for each annotation under the prefix that was not asked for and is not `tolerated`.
    /// Call it last.
    pub fn unknown(&self, tolerated: &[&str]) -> Vec<Warning> {
        let (asked, prefix) = (self.asked.borrow(), self.prefix);
        let is_known = |name: &str| asked.iter().any(|it| it == name) || tolerated.contains(&name);
        let names = self.service.annotations.iter().filter_map(|(key, _)| key.strip_prefix(prefix));
        let warn = |name| {
            let hint = config::nearest(name, asked.iter().map(String::as_str));
            let hint = hint.map(|known| format!("; did you mean {known}?")).unwrap_or_default();
            Warning::new("UnknownAnnotation", format!("{prefix}{name} is not known{hint}"))
        };
        names.filter(|name| !is_known(name)).map(warn).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::parse;

    #[test]
    fn a_bad_value_names_its_annotation_and_an_empty_one_is_unset() {
        let pairs = [("a/on", " yes "), ("a/empty", " "), ("a/id", "7"), ("b/other", "1")];
        let annotations = pairs.map(|(key, value)| (key.into(), value.into())).into();
        let service = Service { annotations, ..Service::new("shop", "web", "1") };
        let read = Annotations::new(&service, "a/");
        let error = read.get("on", parse::boolean).unwrap_err();
        assert_eq!(error, "annotation a/on: \"yes\" is neither true nor false");
        assert_eq!((read.get("empty", parse::boolean), read.text("empty")), (Ok(None), Some("")));
        assert_eq!((read.unknown(&[]).len(), read.unknown(&["id"]).len()), (1, 0));
    }
}
