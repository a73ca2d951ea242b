//! The functions that templates may call beside Go's own.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use gotmpl::{FuncMap, TemplateError, Value, ValueFunc};
use wasm_ccm_rule_language::mistake::shorten;
use wasm_ccm_rule_language::pattern;

pub struct Function {
    pub name: &'static str,
    /// The names of its arguments. If they end in `...`, it takes any number from there on.
    pub arguments: &'static str,
    call: fn(Arguments) -> Result<Value, String>,
}

const fn function(
    name: &'static str,
    arguments: &'static str,
    call: fn(Arguments) -> Result<Value, String>,
) -> Function {
    Function { name, arguments, call }
}

pub static FUNCTIONS: [Function; 20] = [
    function("upper", "TEXT", |a| Ok(a.text(0)?.to_uppercase().into())),
    function("lower", "TEXT", |a| Ok(a.text(0)?.to_lowercase().into())),
    function("trim", "TEXT", |a| Ok(a.text(0)?.trim().into())),
    function("trimPrefix", "PREFIX TEXT", |a| {
        Ok(a.text(1)?.strip_prefix(a.text(0)?).unwrap_or(a.text(1)?).into())
    }),
    function("trimSuffix", "SUFFIX TEXT", |a| {
        Ok(a.text(1)?.strip_suffix(a.text(0)?).unwrap_or(a.text(1)?).into())
    }),
    function("replace", "OLD NEW TEXT", |a| Ok(a.text(2)?.replace(a.text(0)?, a.text(1)?).into())),
    function("contains", "PART TEXT", |a| Ok(Value::Bool(a.text(1)?.contains(a.text(0)?)))),
    function("hasPrefix", "PREFIX TEXT", |a| Ok(Value::Bool(a.text(1)?.starts_with(a.text(0)?)))),
    function("hasSuffix", "SUFFIX TEXT", |a| Ok(Value::Bool(a.text(1)?.ends_with(a.text(0)?)))),
    function("regexFind", "PATTERN TEXT", |a| find_group(a, 0)),
    function("regexFindString", "PATTERN TEXT GROUP", |a| {
        let group = a.get(2).as_int().and_then(|group| usize::try_from(group).ok());
        find_group(a, group.ok_or("GROUP must be a number from 0 up, without quotes")?)
    }),
    function("regexReplaceAll", "PATTERN TEXT NEW", |a| {
        Ok(pattern::compile(a.text(0)?)?.replace_all(a.text(1)?, a.text(2)?).as_ref().into())
    }),
    function("b64enc", "TEXT", |a| Ok(STANDARD.encode(a.text(0)?).into())),
    function("b64dec", "TEXT", |a| {
        let bytes = STANDARD.decode(a.text(0)?.replace(['\r', '\n'], ""));
        let bytes = bytes.map_err(|_| format!("`{}` is not base64", a.get(0)))?;
        Ok(String::from_utf8_lossy(&bytes).as_ref().into())
    }),
    function("getValue", "PAIRS KEY", |a| Ok(value_in(a.text(0)?, a.text(1)?)?.into())),
    function("default", "FALLBACK VALUE...", |a| Ok(a.get(a.get(1).is_truthy().into()).clone())),
    function("empty", "VALUE", |a| Ok(Value::Bool(!a.get(0).is_truthy()))),
    function("coalesce", "VALUE...", |a| {
        Ok(a.0.iter().find(|value| value.is_truthy()).cloned().unwrap_or(Value::Nil))
    }),
    function("ternary", "IF_TRUE IF_FALSE CONDITION", |a| match a.get(2) {
        Value::Bool(condition) => Ok(a.get((!condition).into()).clone()),
        other => Err(format!("CONDITION is a {}, not true or false", other.type_name())),
    }),
    // Replaces the engine's own: every map here holds text, so Go gives "" for a missing key.
    function("index", "MAP KEY...", |a| {
        let found = a.0.iter().skip(1).try_fold(a.get(0).clone(), |value, key| value.index(key));
        match found.map_err(|error| error.to_string())? {
            Value::Nil => Ok("".into()),
            value => Ok(value),
        }
    }),
];

/// Go's own functions, which the engine provides.
pub const BUILT_IN: [&str; 18] = [
    "and", "or", "not", "eq", "ne", "lt", "le", "gt", "ge", "len", "slice", "print", "printf",
    "println", "html", "js", "urlquery", "call",
];

impl Function {
    pub fn usage(&self) -> String {
        format!("{} {}", self.name, self.arguments)
    }

    pub fn check_count(&self, given: usize) -> Result<(), String> {
        let named = self.arguments.split(' ').count();
        let fits =
            if self.arguments.ends_with("...") { given + 1 >= named } else { given == named };
        let wrong = || format!("wrong number of arguments ({given}); write `{}`", self.usage());
        fits.then_some(()).ok_or_else(wrong)
    }
}

pub fn all() -> FuncMap {
    let bind = |function: &'static Function| -> ValueFunc {
        Arc::new(move |values| {
            function.check_count(values.len()).map_err(TemplateError::Exec)?;
            (function.call)(Arguments(values)).map_err(|message| {
                TemplateError::Exec(format!("`{}`: {message}", function.usage()))
            })
        })
    };
    FUNCTIONS.iter().map(|function| (function.name.to_owned(), bind(function))).collect()
}

#[derive(Clone, Copy)]
struct Arguments<'a>(&'a [Value]);

impl<'a> Arguments<'a> {
    fn get(self, index: usize) -> &'a Value {
        self.0.get(index).unwrap_or(&Value::Nil)
    }

    fn text(self, index: usize) -> Result<&'a str, String> {
        match self.get(index) {
            Value::Nil => Ok(""),
            value => value.as_str().ok_or_else(|| {
                format!("argument {} is a {}, not text", index + 1, value.type_name())
            }),
        }
    }
}

fn find_group(arguments: Arguments, group: usize) -> Result<Value, String> {
    let groups = pattern::compile(arguments.text(0)?)?.captures(arguments.text(1)?);
    Ok(groups.and_then(|groups| groups.get(group)).map_or("", |found| found.as_str()).into())
}

/// The value of `key` in text such as `a=1;b=2`.
fn value_in<'a>(pairs: &'a str, key: &str) -> Result<&'a str, String> {
    for pair in pairs.split(';') {
        let mut parts = pair.split('=');
        if parts.next() == Some(key) {
            return parts.next().ok_or_else(|| format!("`{}` has no `=`", shorten(key)));
        }
    }
    Ok("")
}
