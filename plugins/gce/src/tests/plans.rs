//! A dry run shows the writes that the real pass then makes.

use wasm_ccm_sdk::{Ensured, LoadBalancers, Progress, Service};

use super::balancers::{note, service};
use super::interruptions::{CHANGES, variants};
use super::*;

impl World {
    /// The writes that `act` tries.
    fn tried(&self, act: impl FnOnce()) -> Vec<String> {
        let before = self.host.advance(Duration::ZERO).http_requests().len();
        act();
        let requests = self.host.http_requests().into_iter().skip(before);
        requests.filter(|it| it.changes).map(|it| format!("{} {}", it.method, it.path)).collect()
    }

    fn planned(&self, service: &Service, act: impl FnOnce(&Service)) -> Vec<String> {
        let mut service = service.clone();
        service.options.push(("dry-run".into(), "true".into()));
        self.dry_run.set(true);
        let writes = self.tried(|| act(&service));
        self.dry_run.set(false);
        writes
    }

    /// Returns whether the plan warned of a rebuild.
    fn assert_foreseen(&self, service: &Service, nodes: &[Node], case: &str) -> bool {
        let mut rebuilds = false;
        let planned = self.planned(service, |service| match self.plugin.ensure(service, nodes) {
            Ok(Ensured::Ready(balancer)) => rebuilds = note(&balancer, "rebuilds").is_some(),
            other => panic!("{case}: {other:?}"),
        });
        assert_eq!(planned, self.tried(|| drop(self.ip(service, nodes))), "{case}");
        rebuilds
    }
}

#[test]
fn every_write_of_a_creation_a_change_and_a_deletion_is_foreseen() {
    for (variant, before) in variants().into_iter().enumerate() {
        for (name, edit, keeps_address) in CHANGES {
            let case = format!("variant {variant}, {name}");
            let (world, mut nodes) = World::with_three_zones("");
            assert!(!world.assert_foreseen(&before, &nodes, &case));
            let mut web = world.serving(before.clone(), &nodes);
            let rule = world.rule(&web);
            edit(&world, &mut web, &mut nodes);
            let rebuilds = world.assert_foreseen(&web, &nodes, &case);
            assert_eq!(rebuilds, world.rule(&web)["id"] != rule["id"], "{case}");
            assert!(!keeps_address || world.rule(&web)["IPAddress"] == rule["IPAddress"]);

            let delete = |web: &Service| assert_eq!(world.plugin.delete(web), Ok(Progress::Done));
            let planned = world.planned(&service(1), delete);
            assert_eq!(planned, world.tried(|| world.delete(&service(1))), "{case}");
        }
    }
}
