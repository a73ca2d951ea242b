//! What the real services cannot be brought to show, or only slowly. `./dev openstack` has the rest.

mod balancers;
mod config;
mod instances;

use serde_json::{Value, json};
use wasm_ccm_sdk::Plugin;
use wasm_ccm_sdk::http::{Request, Response};
use wasm_ccm_sdk::testing::FakeHost;

use crate::OpenStack;

const GLOBAL: &str = "[Global]\nauth-url = https://id.test\nuser-id = u\npassword = p\n";
const W1: &str = "11111111-1111-4111-8111-111111111111";

fn plugin(config: &str) -> OpenStack {
    OpenStack::new(&format!("{GLOBAL}{config}")).unwrap()
}

fn token() -> Value {
    let service = |kind: &str, path: &str| {
        let places = [("north", "admin"), ("north", "public"), ("south", "public")];
        let endpoints = places.map(|(region, interface)| {
            let url = format!("https://{interface}.{region}.test/{path}");
            json!({"region_id": region, "interface": interface, "url": url})
        });
        json!({"type": kind, "endpoints": endpoints})
    };
    let catalog =
        [service("compute", "v2.1"), service("network", ""), service("load-balancer", "")];
    json!({"token": {"project": {"id": "p1"}, "catalog": catalog}})
}

/// A cloud that gives each `GET` the reply under the end of its path, and accepts every write.
fn cloud(replies: Value) -> FakeHost {
    let host = FakeHost::install();
    host.on_http(move |request| {
        let mut known = replies.as_object().unwrap().iter();
        Ok(match known.find(|(end, _)| request.path.ends_with(&format!("/{end}"))) {
            _ if request.path == "auth/tokens" => Response::with_json(200, &token()),
            _ if request.changes => Response::with_json(202, &json!({})),
            Some((_, reply)) => Response::with_json(200, &json!({"it": reply})),
            None => Response::with_json(404, &json!({"itemNotFound": {"message": "not here"}})),
        })
    });
    host
}

/// Each write as its method and the last two segments of its path, and its body.
fn writes(host: &FakeHost) -> Vec<(String, Value)> {
    let short = |request: Request| {
        let segments: Vec<_> = request.path.split('/').collect();
        let end = segments[segments.len() - 2..].join("/");
        (
            format!("{} {end}", request.method),
            serde_json::from_slice(&request.body).unwrap_or_default(),
        )
    };
    host.http_requests().into_iter().filter(|request| request.changes).map(short).collect()
}
