//! CEL expressions, for conditions and values. Nothing here runs unless a rule uses CEL.

mod check;

use std::cell::Cell;
use std::collections::HashMap;
use std::sync::Arc;

use cel::extractors::This;
use cel::objects::OptionalValue;
use cel::parser::PrattParser;
use cel::{Context, DeclarationError, Env, ExecutionError, IdedExpr, Value};
use wasm_ccm_sdk::{AddressKind, Pairs};

use crate::facts::{self, Facts};
use crate::{names, pattern};

const MAX_LENGTH: usize = 4096;
const MAX_DEPTH: u16 = 32;
const MAX_LOOP_STEPS: usize = 100_000;
const NODE_FIELDS: [&str; 6] = ["name", "osImage", "labels", "annotations", "taints", "addresses"];
/// Beside those in [`facts::NAMES`].
const INSTANCE_MAPS: [&str; 2] = ["tags", "facts"];
/// Gives a macro the keys of a map in a fixed order. No expression can spell this name.
const IN_ORDER: &str = "@in_order";

thread_local! {
    /// How many items the macros of the running expression have been given.
    static LOOP_STEPS: Cell<usize> = const { Cell::new(0) };
}

pub struct Expression(IdedExpr);

impl Expression {
    pub fn parse(source: &str) -> Result<Self, String> {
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
        check::prepare(&mut tree)?;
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

fn as_text(value: &Value) -> Result<Option<String>, String> {
    let wrong = || format!("it gives a {}, not text, a number or a boolean", value.type_of());
    Ok(Some(match value {
        Value::Null => return Ok(None),
        Value::String(text) => text.to_string(),
        Value::Bool(flag) => flag.to_string(),
        Value::Int(number) => number.to_string(),
        Value::UInt(number) => number.to_string(),
        Value::Float(number) => number.to_string(),
        Value::Opaque(opaque) => {
            let optional = opaque.downcast_ref::<OptionalValue>().ok_or_else(wrong)?;
            return optional.value().map_or(Ok(None), as_text);
        }
        _ => return Err(wrong()),
    }))
}

fn describe(error: ExecutionError) -> String {
    match error {
        ExecutionError::NoSuchKey(key) => format!(
            "there is no key `{key}`; test for it with `'{key}' in MAP`, or write `MAP[?'{key}']`"
        ),
        other => other.to_string(),
    }
}

/// The functions and one node's variables.
pub type Scope<'a> = Context<'a, 'static>;

/// The functions, which all nodes of a call share.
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
        context.add_function(IN_ORDER, in_order)?;
        Ok(Self(context))
    }

    pub fn scope(&self, facts: &Facts) -> Scope<'_> {
        let mut scope = self.0.new_inner_scope();
        scope.add_variable_from_value("node", node(facts));
        scope.add_variable_from_value("instance", instance(facts));
        scope
    }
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

fn map<'a>(entries: impl IntoIterator<Item = (&'a str, impl Into<Value>)>) -> Value {
    let entries = entries.into_iter().map(|(key, value)| (key, value.into()));
    entries.collect::<HashMap<&str, Value>>().into()
}

fn node(facts: &Facts) -> Value {
    let node = facts.node;
    let pairs = |pairs: &Pairs| map(pairs.iter().map(|(key, value)| (&**key, &**value)));
    let taints = node.taints.iter().map(|taint| {
        let effect = names::effect_name(taint.effect);
        map([("key", &*taint.key), ("value", &*taint.value), ("effect", effect)])
    });
    let addresses = node.addresses.iter().map(|address| {
        let kind = match address.kind {
            AddressKind::Hostname => "Hostname",
            AddressKind::InternalIp => "InternalIP",
            AddressKind::ExternalIp => "ExternalIP",
            AddressKind::InternalDns => "InternalDNS",
            AddressKind::ExternalDns => "ExternalDNS",
        };
        map([("type", kind), ("address", &*address.value)])
    });
    map(NODE_FIELDS.into_iter().zip([
        node.name.as_str().into(),
        node.os_image.as_str().into(),
        pairs(&node.labels),
        pairs(&node.annotations),
        taints.collect::<Vec<_>>().into(),
        addresses.collect::<Vec<_>>().into(),
    ]))
}

fn instance(facts: &Facts) -> Value {
    let plain = facts::NAMES.map(|(_, name)| match name {
        facts::SPOT => (name, Value::Bool(facts.instance.spot)),
        _ => (name, facts.get(name).into()),
    });
    let maps = INSTANCE_MAPS.into_iter().zip([map(facts.tags()), map(facts.all())]);
    map(plain.into_iter().chain(maps))
}
