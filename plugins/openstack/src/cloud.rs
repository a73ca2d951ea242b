//! The token's project and catalog, and what the requests and replies of all services share.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use wasm_ccm_sdk::http::{self, Request, Response};
use wasm_ccm_sdk::paging::{self, Page};
use wasm_ccm_sdk::{Failure, cache};

use crate::keystone;

// The names of the endpoints, which are the services' types in the catalog.
pub const KEYSTONE: &str = "identity";
pub const NOVA: &str = "compute";
pub const NEUTRON: &str = "network";
pub const OCTAVIA: &str = "load-balancer";

#[derive(Serialize, Deserialize)]
pub struct Cloud {
    pub project: String,
    pub region: String,
    urls: BTreeMap<String, String>,
}

impl Cloud {
    pub fn open(login: &keystone::Settings) -> Result<Self, Failure> {
        cache::shared("cloud", Duration::from_secs(60), || {
            let token = about_token(login)?;
            let unscoped = "the login is for no project: set tenant-id in [Global]";
            let project = token["project"]["id"].as_str().ok_or(Failure::unauthorized(unscoped))?;
            let interface =
                login.get("os-endpoint-type").unwrap_or("public").trim_end_matches("URL");
            let offers = |kind| {
                let services = items(&token["catalog"]).filter(move |it| it["type"] == kind);
                let endpoints = services.flat_map(|service| items(&service["endpoints"]));
                endpoints.filter(|endpoint| endpoint["interface"] == interface)
            };
            let first_region = offers(NOVA).find_map(|endpoint| endpoint["region_id"].as_str());
            let region = login.get("region").or(first_region).unwrap_or_default();
            let url = |kind: &'static str| {
                let here =
                    offers(kind).find(|it| it["region_id"].as_str().unwrap_or("") == region)?;
                Some((kind.to_owned(), here["url"].as_str()?.trim_end_matches('/').to_owned()))
            };
            let urls = [NOVA, NEUTRON, OCTAVIA].into_iter().filter_map(url).collect();
            Ok(Self { project: project.into(), region: region.into(), urls })
        })
    }

    pub fn place(&self) -> String {
        format!("project {} in region {}", self.project, self.region)
    }

    /// From this microversion on, a server shows its flavor's name, and a deleted one its actions.
    pub fn nova(&self, method: &str, path: &str) -> Result<Request, Failure> {
        let request = Request::new(method, NOVA, format!("{}/{path}", self.url(NOVA)?));
        Ok(request.header("openstack-api-version", "compute 2.47"))
    }

    pub fn neutron(&self, method: &str, path: &str) -> Result<Request, Failure> {
        let url = self.url(NEUTRON)?.trim_end_matches("/v2.0");
        Ok(Request::new(method, NEUTRON, format!("{url}/v2.0/{path}")))
    }

    pub fn octavia(&self, method: &str, path: &str) -> Result<Request, Failure> {
        let url = self.url(OCTAVIA)?.trim_end_matches("/v2.0").trim_end_matches("/v2");
        Ok(Request::new(method, OCTAVIA, format!("{url}/v2.0/lbaas/{path}")))
    }

    pub fn url(&self, kind: &str) -> Result<&str, Failure> {
        self.urls.get(kind).map(String::as_str).ok_or_else(|| {
            let advice = "check region and os-endpoint-type in [Global]";
            Failure::permanent(format!("the catalog has no {kind} for {}: {advice}", self.place()))
        })
    }
}

fn about_token(login: &keystone::Settings) -> Result<Value, Failure> {
    let get = |path: &str| fetch::<Value>(Request::get(KEYSTONE, path));
    let Some(trust) = login.get("trust-id") else { return get("auth/tokens") };
    // Keystone does not let a token that impersonates the trustor ask about itself.
    let trust = get(&format!("OS-TRUST/trusts/{}", http::segment(trust)))?;
    Ok(json!({"project": {"id": trust["project_id"]}, "catalog": get("auth/catalog")?}))
}

pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// The service's own words, which a proxy's error page lacks.
fn complaint(response: &Response) -> Option<String> {
    let body: BTreeMap<String, Value> = response.json().ok()?;
    let nested = || body.values().find_map(|error| error.get("message"));
    Some(body.get("faultstring").or_else(nested)?.as_str()?.to_owned())
}

pub fn accepted(request: &Request, response: Response) -> Result<Response, Failure> {
    if response.is_success() {
        return Ok(response);
    }
    let failure = response.failure(&complaint(&response).unwrap_or_default());
    Err(failure.context(format!("{} {}", request.method, request.path)))
}

/// The reply, or none if the service itself says "not found".
pub fn send_if_found(request: &Request) -> Result<Option<Response>, Failure> {
    let response = request.send()?;
    if response.status == 404 && complaint(&response).is_some() {
        return Ok(None);
    }
    accepted(request, response).map(Some)
}

/// A reply has one key, such as `server`, beside any links to other pages.
fn contents(response: &Response) -> Result<(Value, bool), Failure> {
    let body: BTreeMap<String, Value> = response.json()?;
    let (links, rest): (Vec<_>, Vec<_>) = body.into_iter().partition(|it| it.0.ends_with("links"));
    let has_more = links.iter().flat_map(|it| items(&it.1)).any(|link| link["rel"] == "next");
    Ok((rest.into_iter().next().unwrap_or_default().1, has_more))
}

fn typed<T: DeserializeOwned>(value: Value) -> Result<T, Failure> {
    serde_json::from_value(value)
        .map_err(|error| Failure::retryable(format!("the reply is not as expected: {error}")))
}

pub fn read<T: DeserializeOwned>(response: &Response) -> Result<T, Failure> {
    typed(contents(response)?.0)
}

pub fn fetch<T: DeserializeOwned>(request: Request) -> Result<T, Failure> {
    read(&accepted(&request, request.send()?)?)
}

pub fn find<T: DeserializeOwned>(request: Request) -> Result<Option<T>, Failure> {
    send_if_found(&request)?.as_ref().map(read).transpose()
}

/// Links are not followed: behind a proxy they name the wrong host, and Octavia's lose the filter.
pub fn list<T: DeserializeOwned>(request: Request) -> Result<Vec<T>, Failure> {
    paging::all(&request.path, |marker| {
        let page = marker.iter().fold(request.clone(), |page, marker| page.query("marker", marker));
        let (list, has_more) = contents(&accepted(&page, page.send()?)?)?;
        let last = items(&list).last().and_then(|item| item["id"].as_str()).map(str::to_owned);
        Ok(Page::new(typed(list)?, if has_more { last } else { None }))
    })
}
