//! CEL expressions, for conditions and values.

mod check;

use std::cell::Cell;
use std::collections::HashMap;
use std::sync::Arc;

pub use cel::Value;
use cel::extractors::This;
use cel::objects::OptionalValue;
use cel::parser::PrattParser;
use cel::{Context, DeclarationError, Env, ExecutionError, IdedExpr};

use crate::mistake::shorten;
use crate::pattern;

const MAX_LENGTH: usize = 4096;
const MAX_DEPTH: u16 = 32;
const MAX_LOOP_STEPS: usize = 100_000;
/// Gives a macro the keys of a map in a fixed order. No expression can spell this name.
const IN_ORDER: &str = "@in_order";

thread_local! {
    /// How many items the macros of the running expression have been given.
    static LOOP_STEPS: Cell<usize> = const { Cell::new(0) };
}

/// A name that an expression may read.
#[derive(Clone, Copy)]
pub struct Variable<'a> {
    pub name: &'a str,
    /// `None` if its fields are not known in advance.
    pub fields: Option<&'a [&'a str]>,
}

pub struct Expression(IdedExpr);

impl Expression {
    pub fn parse(source: &str, variables: &[Variable]) -> Result<Self, String> {
        if source.trim().is_empty() {
            return Err("the CEL expression is empty".to_owned());
        }
        if source.len() > MAX_LENGTH {
            return Err(format!("a CEL expression may have at most {MAX_LENGTH} bytes"));
        }
        let parser = PrattParser::new().enable_optional_syntax(true).max_recursion_depth(MAX_DEPTH);
        let mut tree = parser.parse(source).map_err(|errors| match errors.errors.first() {
            _ if source.contains("{{") => "this is CEL, not a template: leave out `{{ }}`".into(),
            Some(error) => {
                format!("the CEL is wrong at its character {}: {}", error.pos.1, error.msg)
            }
            None => "this is not CEL".to_owned(),
        })?;
        check::prepare(&mut tree, variables)?;
        Ok(Self(tree))
    }

    pub fn holds(&self, scope: &Scope) -> Result<bool, String> {
        match self.resolve(scope)? {
            Value::Bool(holds) => Ok(holds),
            other => Err(format!("it gives a {}, not true or false", other.type_of())),
        }
    }

    /// None if the expression gives null or an empty optional.
    pub fn text(&self, scope: &Scope) -> Result<Option<String>, String> {
        as_text(&self.resolve(scope)?)
    }

    /// Like [`Expression::text`], but it may also give a list.
    pub fn texts(&self, scope: &Scope) -> Result<Vec<String>, String> {
        let value = self.resolve(scope)?;
        let items = match unwrapped(&value) {
            Value::List(items) => items.as_slice(),
            one => std::slice::from_ref(one),
        };
        items.iter().filter_map(|item| as_text(item).transpose()).collect()
    }

    fn resolve(&self, scope: &Scope) -> Result<Value, String> {
        LOOP_STEPS.set(0);
        let value = scope.resolve(&self.0);
        // Not left to the error, which `exists` and `||` may swallow.
        if LOOP_STEPS.get() > MAX_LOOP_STEPS {
            return Err(format!("its macros take over {MAX_LOOP_STEPS} steps: nest fewer of them"));
        }
        value.map_err(describe)
    }
}

/// The value inside an optional. An empty one is null.
fn unwrapped(value: &Value) -> &Value {
    let Value::Opaque(opaque) = value else { return value };
    match opaque.downcast_ref::<OptionalValue>() {
        Some(optional) => optional.value().map_or(&Value::Null, unwrapped),
        None => value,
    }
}

fn as_text(value: &Value) -> Result<Option<String>, String> {
    Ok(Some(match unwrapped(value) {
        Value::Null => return Ok(None),
        Value::String(text) => text.to_string(),
        Value::Bool(flag) => flag.to_string(),
        Value::Int(number) => number.to_string(),
        Value::UInt(number) => number.to_string(),
        Value::Float(number) => number.to_string(),
        other => {
            return Err(format!("it gives a {}, not text, a number or a boolean", other.type_of()));
        }
    }))
}

fn describe(error: ExecutionError) -> String {
    match error {
        ExecutionError::NoSuchKey(key) => format!(
            "there is no key `{key}`; test for it with `'{key}' in MAP`, or write `MAP[?'{key}']`"
        ),
        ExecutionError::NoSuchOverload(call)
            if call.argument_types().first().is_some_and(|kind| kind == "null_type")
                && call.function() == "_._" =>
        {
            "it reads a field of null; write `.?FIELD` where a value may be null".to_owned()
        }
        other => other.to_string(),
    }
}

/// The functions, and the variables for one node or record.
pub type Scope<'a> = Context<'a, 'static>;

/// The functions, which all scopes of a call share.
pub struct Library(Scope<'static>);

impl Library {
    pub fn new() -> Result<Self, DeclarationError> {
        let mut env = Env::stdlib();
        env.add_extension(cel::extensions::strings)?;
        let mut context = Context::with_env(Arc::new(env));
        context.add_function(
            "matches",
            |This(text): This<Arc<String>>, pattern: Arc<String>| {
                find(&text, &pattern).map(|found| found.is_some())
            },
        )?;
        context.add_function("find", |This(text): This<Arc<String>>, pattern: Arc<String>| {
            find(&text, &pattern).map(|found| Arc::new(found.unwrap_or_default().to_owned()))
        })?;
        context.add_function("labelValue", label_value)?;
        context.add_function(IN_ORDER, in_order)?;
        Ok(Self(context))
    }

    pub fn scope<const N: usize>(&self, variables: [(&str, Value); N]) -> Scope<'_> {
        let mut scope = self.0.new_inner_scope();
        for (name, value) in variables {
            scope.add_variable_from_value(name, value);
        }
        scope
    }
}

/// Turns a name for people, such as `Rack 12 (east)`, into `Rack-12-east`.
fn label_value(value: Value) -> Result<Value, ExecutionError> {
    let error = |message| ExecutionError::function_error("labelValue", message);
    let Some(text) = as_text(&value).map_err(error)? else { return Ok(Value::Null) };
    // Dropping a letter could give two names one value.
    if text.chars().any(|letter| letter.is_alphanumeric() && !letter.is_ascii()) {
        return Err(error(format!("`{}` has letters outside ASCII: replace them", shorten(&text))));
    }
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && !"-_.".contains(c));
    let joined = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("-");
    Ok(joined.trim_matches(['-', '_', '.']).into())
}

fn find<'a>(text: &'a str, pattern: &str) -> Result<Option<&'a str>, ExecutionError> {
    let regex = pattern::compile(pattern)
        .map_err(|error| ExecutionError::function_error("matches", error))?;
    Ok(regex.find(text).map(|found| found.as_str()))
}

/// A map's own order differs from call to call, and a value built from it would never settle.
///
/// Every macro's range passes here, so this is also where their steps are counted.
fn in_order(range: Value) -> Result<Value, ExecutionError> {
    let steps = match &range {
        Value::List(list) => list.len(),
        Value::Map(map) => map.map.len(),
        _ => 0,
    };
    LOOP_STEPS.set(LOOP_STEPS.get().saturating_add(steps));
    if LOOP_STEPS.get() > MAX_LOOP_STEPS {
        return Err(ExecutionError::function_error(IN_ORDER, "too many steps"));
    }
    let Value::Map(map) = range else { return Ok(range) };
    let mut keys: Vec<_> = map.map.keys().collect();
    keys.sort();
    Ok(keys.into())
}

pub fn map<'a>(entries: impl IntoIterator<Item = (&'a str, impl Into<Value>)>) -> Value {
    let entries = entries.into_iter().map(|(key, value)| (key, value.into()));
    entries.collect::<HashMap<&str, Value>>().into()
}
