//! Services of type LoadBalancer, which come and go.

use k8s_openapi::api::core::v1::Service;
use serde_json::json;

use crate::history::{Balanced, Pool, balancer_key, now};
use crate::plugins::HCLOUD_CLASS;
use crate::world::{World, apply, insist, tolerating};

#[derive(Clone, Copy, Debug)]
pub enum Flavor {
    GceExternal,
    GceInternal,
    Hcloud,
}

impl Flavor {
    pub const ALL: [Self; 3] = [Self::GceExternal, Self::GceInternal, Self::Hcloud];
}

/// Oldest first.
pub fn in_use(world: &World) -> Vec<String> {
    let history = world.history();
    let wanted = history.services.iter().filter(|(_, service)| service.retired_at.is_none());
    wanted.map(|(name, _)| name.clone()).collect()
}

pub async fn create(world: &World, flavor: Flavor) {
    let name = format!("web-{:06}", world.history().services.len());
    let mut service = json!({"spec": {"type": "LoadBalancer", "ports": [{"port": 80}]}});
    let mut pool = Pool::Gce;
    match flavor {
        Flavor::GceExternal => {}
        Flavor::GceInternal => {
            service["metadata"]["annotations"]["networking.gke.io/load-balancer-type"] =
                "Internal".into();
        }
        Flavor::Hcloud => {
            (pool, service["spec"]["loadBalancerClass"]) = (Pool::Hcloud, HCLOUD_CLASS.into());
        }
    }
    world.note(format_args!("create {name} as {flavor:?}"));
    let uid = apply::<Service>(world, &name, service).await.metadata.uid.expect("a UID");
    let service = Balanced { pool, key: balancer_key(&uid), retired_at: None };
    world.history().services.insert(name, service);
}

/// Deletes the oldest Service that wants a balancer, or gives it another type.
pub async fn retire_oldest(world: &World, by_type: bool) {
    let Some(name) = in_use(world).into_iter().next() else { return };
    world.note(format_args!("retire {name}, by type: {by_type}"));
    world.history().services.entry(name.clone()).and_modify(|it| it.retired_at = Some(now()));
    if by_type {
        let service = json!({"spec": {"type": "ClusterIP", "ports": [{"port": 80}]}});
        apply::<Service>(world, &name, service).await;
    } else {
        delete(world, &name).await;
    }
}

/// Deletes the Services that were given another type, so that they do not pile up.
pub async fn sweep(world: &World) {
    let (services, wanted) = (world.plane.api::<Service>(), in_use(world));
    let all = insist("the Services", async || services.list(&Default::default()).await).await;
    for name in all.into_iter().filter_map(|service| service.metadata.name) {
        if !wanted.contains(&name) {
            delete(world, &name).await;
        }
    }
}

async fn delete(world: &World, name: &str) {
    let services = world.plane.api::<Service>();
    let delete = async || tolerating(404, services.delete(name, &Default::default()).await);
    insist("a Service to be deleted", delete).await;
}
