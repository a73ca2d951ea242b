//! Where the values and the comments of a YAML or JSON text are.

use std::collections::HashMap;
use std::ops::Range;

use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle};

use super::{Field, FieldId, Scan, SecretKeys};

/// The place of a value. The items of a list are secret if its key is; those of a map are not,
/// since a key such as `test-token` may just name a cloud.
#[derive(Clone, Copy, Default)]
struct Place {
    id: FieldId,
    is_secret: bool,
}

enum Parent {
    List { place: Place, items: usize, anchor: usize, first_field: usize },
    Map { id: FieldId, value: Option<Place> },
}

pub fn scan(text: &str, keys: &SecretKeys) -> Result<Scan, String> {
    let (mut scan, mut parents, mut done) = (Scan::default(), Vec::new(), 0);
    // The fields of each anchored value or list.
    let mut anchors: HashMap<usize, Range<usize>> = HashMap::new();
    for item in Parser::new_from_str(text) {
        let (event, span) = item.map_err(|error| {
            format!(
                "line {}: this is not valid YAML; indent with spaces, put a space after each `:`, \
                 and quote values with symbols",
                error.marker().line()
            )
        })?;
        let wrong = |fix: &str| format!("line {}: {fix}", span.start.line());
        if matches!(event, Event::SequenceEnd | Event::MappingEnd) {
            if let Some(Parent::List { anchor, first_field, .. }) = parents.pop() {
                anchors.insert(anchor, first_field..scan.fields.len());
            }
            continue;
        } else if !event.is_node() {
            continue;
        }
        let is_root = parents.is_empty();
        let place = next_place(parents.last_mut(), &event, keys);
        match (event, place) {
            (Event::Scalar(value, style, anchor, _), _) => {
                let is_plain = style == ScalarStyle::Plain;
                if is_plain && matches!(&*value, "" | "~" | "null" | "Null" | "NULL") {
                    continue;
                }
                let is_secret = place.is_some_and(|place| place.is_secret);
                if is_root || (is_plain && !is_secret && holds_secret_key(&value, keys)) {
                    return Err(wrong("write `key: value` here, with a space after the colon"));
                }
                let span = span.byte_range().ok_or_else(|| wrong("the value has no place"))?;
                scan.comments.extend(comments(text, done..span.start));
                done = span.end;
                if let Some(Place { id, .. }) = place {
                    let quoted = !matches!(style, ScalarStyle::Literal | ScalarStyle::Folded);
                    anchors.insert(anchor, scan.fields.len()..scan.fields.len() + 1);
                    scan.fields.push(Field { id, value: value.into(), is_secret, span, quoted });
                }
            }
            (_, None) => return Err(wrong("write this key as plain text")),
            (Event::Alias(anchor), Some(Place { is_secret: true, .. })) => {
                for field in &mut scan.fields[anchors.remove(&anchor).unwrap_or_default()] {
                    field.is_secret = true;
                }
            }
            (Event::SequenceStart(_, anchor, _), Some(place)) => {
                let first_field = scan.fields.len();
                parents.push(Parent::List { place, items: 0, anchor, first_field });
            }
            (Event::MappingStart(..), Some(Place { id, .. })) => {
                parents.push(Parent::Map { id, value: None });
            }
            _ => {}
        }
    }
    scan.comments.extend(comments(text, done..text.len()));
    Ok(scan)
}

/// `None` if the node is a key.
fn next_place(parent: Option<&mut Parent>, node: &Event, keys: &SecretKeys) -> Option<Place> {
    match parent {
        None => Some(Place::default()),
        Some(Parent::List { place, items, .. }) => {
            *items += 1;
            Some(Place { id: place.id.child(*items), ..*place })
        }
        Some(Parent::Map { id, value }) => {
            let place = value.take();
            if place.is_none() {
                let key = node.scalar().map_or("", |(key, _)| key);
                *value = Some(Place { id: id.child(key), is_secret: keys.covers(key) });
            }
            place
        }
    }
}

/// Whether a missing space has made one text of a key and its secret, as in `password:hunter2`.
fn holds_secret_key(text: &str, keys: &SecretKeys) -> bool {
    let mut pairs = text.split_whitespace().filter_map(|word| word.split_once([':', '=']));
    pairs.any(|(key, _)| !key.contains('/') && keys.covers(key))
}

/// Those in a gap between two keys or values.
fn comments(text: &str, gap: Range<usize>) -> Vec<Range<usize>> {
    let (mut found, mut at) = (Vec::new(), gap.start);
    for line in text.get(gap).unwrap_or_default().split('\n') {
        let starts_word = |start: &usize| !text[..*start].ends_with(|c: char| !c.is_whitespace());
        let start = line.match_indices('#').map(|(offset, _)| at + offset).find(starts_word);
        found.extend(start.map(|start| start..at + line.len()));
        at += line.len() + 1;
    }
    found
}
