//! Filtered, paged lists: of one collection, or of one kind across zones or regions.

use serde_json::{Map, Value, json};

use super::ZONES;
use super::api::Request;
use super::error::Error;
use super::filter::Filter;
use super::store::{Store, items, last, location_of, region_of, text};

const LARGEST_PAGE: usize = 500;

pub fn list(store: &Store, collection: &str, request: &Request) -> Result<Value, Error> {
    let (found, token) = page(store, resources(store, collection), request)?;
    Ok(reply(found, token))
}

pub fn group_members(store: &Store, group: &str, request: &Request) -> Result<Value, Error> {
    let mut members: Vec<&str> = items(&store.get(group)?["instances"]).iter().map(text).collect();
    members.sort_unstable();
    let entries = members.into_iter().map(|link| (link, json!({"instance": link})));
    let (found, token) = page(store, entries, request)?;
    Ok(reply(found, token))
}

pub fn aggregated(
    store: &Store,
    project: &str,
    kind: &str,
    request: &Request,
) -> Result<Value, Error> {
    let (level, mut places) = match kind {
        "instances" | "instanceGroups" => ("zones", ZONES.to_vec()),
        "addresses" | "backendServices" | "forwardingRules" | "targetPools" => {
            ("regions", ZONES.map(region_of).to_vec())
        }
        _ => return Err(Error::not_found(&format!("{project}/aggregated/{kind}"))),
    };
    places.dedup();
    let (down, up): (Vec<&str>, Vec<&str>) =
        places.iter().partition(|place| store.unreachable.contains(**place));
    if !down.is_empty() && request.parameter("returnPartialSuccess") != Some("true") {
        return Err(Error::unavailable());
    }
    let all = up.iter().flat_map(|at| resources(store, &format!("{project}/{level}/{at}/{kind}")));
    let (found, token) = page(store, all, request)?;
    let mut scopes = Map::new();
    for place in places {
        let here = found.iter().filter(|(path, _)| location_of(path) == place);
        let here: Vec<&Value> = here.map(|(_, resource)| resource).collect();
        let scope = match (down.contains(&place), here.is_empty()) {
            (true, _) => json!({"warning": {"code": "UNREACHABLE"}}),
            (_, true) => json!({"warning": {"code": "NO_RESULTS_ON_PAGE"}}),
            _ => json!({kind: here}),
        };
        scopes.insert(format!("{level}/{place}"), scope);
    }
    let mut reply = reply(Vec::new(), token);
    reply["items"] = Value::Object(scopes);
    if !down.is_empty() {
        reply["unreachables"] = down.iter().map(|place| format!("{level}/{place}")).collect();
    }
    Ok(reply)
}

/// A resource with the key that orders it.
type Entry<'a> = (&'a str, Value);

fn resources<'a>(store: &'a Store, collection: &str) -> impl Iterator<Item = Entry<'a>> + use<'a> {
    let hidden = store.hide_listed_instances && last(collection) == "instances";
    let listed = store.collection(collection).filter(move |_| !hidden);
    listed.map(|(path, resource)| (path.as_str(), store.shown(path, resource)))
}

fn page<'a>(
    store: &Store,
    entries: impl Iterator<Item = Entry<'a>>,
    request: &Request,
) -> Result<(Vec<Entry<'a>>, Option<String>), Error> {
    let filter = Filter::parse(request.parameter("filter").unwrap_or_default())?;
    let asked = match request.parameter("maxResults").map(str::parse) {
        None | Some(Ok(0)) => LARGEST_PAGE,
        Some(Ok(size @ ..=LARGEST_PAGE)) => size,
        Some(_) => return Err(Error::invalid("Invalid value for field 'maxResults'.")),
    };
    let after = hex::decode(request.parameter("pageToken").unwrap_or_default())
        .map_err(|_| Error::invalid("Invalid value for field 'pageToken'."))?;
    let mut matching =
        entries.filter(|(key, resource)| key.as_bytes() > &after[..] && filter.matches(resource));
    let size = store.page_size.map_or(asked, |size| size.min(asked));
    let found: Vec<Entry> = matching.by_ref().take(size).collect();
    let token = matching.next().and(found.last()).map(|(key, _)| hex::encode(key));
    Ok((found, token))
}

fn reply(found: Vec<Entry>, token: Option<String>) -> Value {
    let mut reply = json!({});
    if !found.is_empty() {
        reply["items"] = found.into_iter().map(|(_, resource)| resource).collect();
    }
    if let Some(token) = token {
        reply["nextPageToken"] = json!(token);
    }
    reply
}
