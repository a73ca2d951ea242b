//! One route for each pod CIDR.

use std::time::Duration;

use wasm_ccm_sdk::step::{Step, Stop};
use wasm_ccm_sdk::{http::Request, provider_id::ProviderId, routes::NextHops, *};

use crate::api::{self, Server, ServerId};

#[derive(serde::Deserialize)]
struct AcmeRoute {
    id: String,
    destination: String,
    server: u64,
    active: bool,
}

impl Routes for crate::Acme {
    fn list_routes(&self, nodes: &[Node]) -> Result<RouteTable, Failure> {
        // In this order the server of a new route is listed too.
        let routes: Vec<AcmeRoute> = api::list("routes")?;
        let servers: Vec<Server> = api::list("servers")?;
        let exists = |id| servers.iter().any(|server| server.id == id);

        let (mut table, mut hops) = (RouteTable::new(&[Family::Ipv4]), NextHops::new(nodes));
        for node in nodes {
            let id = ProviderId::<ServerId>::of(node).own();
            table.served.extend(id.as_ref().map(|_| node.name.clone()));
            match id {
                Some(ServerId(id)) if exists(id) => hops.add(id, node),
                _ => hops.add_unplaced(node),
            }
        }
        if hops.is_empty() && !table.served.is_empty() {
            return Err(Failure::unauthorized("no Node's server is listed: check ACME_TOKEN"));
        }
        for AcmeRoute { id, destination, server, active } in routes {
            let target = hops.target(&server, &destination, || !exists(server));
            // A Node is routed only once its route carries traffic.
            if active || !matches!(target, Target::Node(_)) {
                table.routes.push(Route { id, destination, target });
            }
        }
        Ok(table)
    }

    fn create_routes(&self, wanted: &[WantedRoute]) -> Vec<Result<Progress, Failure>> {
        let present: Result<Vec<AcmeRoute>, Failure> = api::list("routes");
        let create = |route| step::progress(create(route, present.as_ref().map_err(Clone::clone)?));
        wanted.iter().map(create).collect()
    }

    fn delete_routes(&self, routes: &[Route]) -> Vec<Result<Progress, Failure>> {
        let delete = |route: &Route| {
            let path = format!("routes/{}", http::segment(&route.id));
            let reply = Request::new("DELETE", api::ENDPOINT, path).send()?;
            if reply.status != 404 {
                reply.ok()?;
            }
            Ok(Progress::Done)
        };
        routes.iter().map(delete).collect()
    }
}

fn create(WantedRoute { node, destination }: &WantedRoute, present: &[AcmeRoute]) -> Step<()> {
    let id = ProviderId::of(node).own();
    let ServerId(server) = id.ok_or(Failure::permanent("the Node is not an Acme server"))?;
    match present.iter().find(|route| route.destination == *destination) {
        Some(route) if route.server != server => {
            return Err(Failure::retryable(format!("route {} is in the way", route.id)).into());
        }
        Some(route) if route.active => return Ok(()),
        Some(_) => {}
        None => {
            let body = serde_json::json!({"destination": destination, "server": server});
            Request::post(api::ENDPOINT, "routes").json(&body).send()?.ok()?;
        }
    }
    Err(Stop::pending("the route is not active yet", Duration::from_secs(2)))
}
