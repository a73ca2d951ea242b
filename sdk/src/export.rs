//! Connects the role traits to the generated exports.

use std::marker::PhantomData;

use crate::bindings::{
    cluster_ranges, config_secrets, diagnostics, instances, load_balancers, plugin, policy, routes,
};
use crate::*;

/// Exports a type as the plugin, with the roles that it implements:
/// `export_plugin!(MyCloud: instances, routes, load_balancers, cluster_ranges, diagnostics)` or
/// `export_plugin!(MyLabels: policy)`.
#[macro_export]
macro_rules! export_plugin {
    ($plugin:ty: $($role:ident),+ $(,)?) => {
        $crate::export_plugin!(@role $plugin, plugin);
        $crate::export_plugin!(@role $plugin, config_secrets);
        $($crate::export_plugin!(@role $plugin, $role);)+
    };
    (@role $plugin:ty, $role:ident) => {
        // Exported symbols are unsafe only in that their names could clash.
        #[allow(unsafe_code)]
        const _: () = {
            type Exported = $crate::export::Export<$plugin>;
            #[cfg(target_arch = "wasm32")]
            $crate::bindings::$role::export!(Exported with_types_in $crate::bindings::$role);
            const fn implements<T: $crate::bindings::$role::api::Guest>() {}
            implements::<Exported>()
        };
    };
}

pub struct Export<P>(PhantomData<P>);

fn load<P: Plugin>() -> Result<P, Failure> {
    report_panics();
    P::new(&settings::config()).map_err(Failure::permanent)
}

/// A panic is a bare trap to the host, so its message goes to the log first.
fn report_panics() {
    #[cfg(target_arch = "wasm32")]
    std::panic::set_hook(Box::new(|panic| log::error(panic.to_string())));
}

impl<P: Plugin> plugin::api::Guest for Export<P> {
    fn describe() -> Description {
        P::describe()
    }

    fn configure() -> Result<Setup, String> {
        load::<P>().map_err(|failure| failure.message)?.setup()
    }
}

impl<P: Plugin> config_secrets::api::Guest for Export<P> {
    fn fields() -> Vec<String> {
        P::SECRET_FIELDS.iter().map(|&field| field.to_owned()).collect()
    }
}

impl<P: Instances> instances::api::Guest for Export<P> {
    fn lookup(query: Query, nodes: Vec<Node>) -> Vec<Verdict> {
        load::<P>()
            .and_then(|plugin| plugin.lookup(&query, &nodes))
            .unwrap_or_else(|failure| vec![Verdict::Failed(failure); nodes.len()])
    }
}

impl<P: Policy> policy::api::Guest for Export<P> {
    fn evaluate(subjects: Vec<policy::api::Subject>) -> Vec<Result<Outcome, Failure>> {
        for_each(subjects.len(), |plugin: P| {
            subjects.iter().map(|one| plugin.evaluate(&one.node, &one.instance)).collect()
        })
    }
}

impl<P: Routes> routes::api::Guest for Export<P> {
    fn list_routes(nodes: Vec<Node>) -> Result<RouteTable, Failure> {
        load::<P>()?.list_routes(&nodes)
    }

    fn create_routes(routes: Vec<WantedRoute>) -> Vec<Result<Progress, Failure>> {
        for_each(routes.len(), |plugin: P| plugin.create_routes(&routes))
    }

    fn delete_routes(routes: Vec<Route>) -> Vec<Result<Progress, Failure>> {
        for_each(routes.len(), |plugin: P| plugin.delete_routes(&routes))
    }
}

impl<P: LoadBalancers> load_balancers::api::Guest for Export<P> {
    fn get_needs() -> Needs {
        load::<P>().map_or(Needs { enabled: false, ..Needs::default() }, |plugin| plugin.needs())
    }

    fn ensure(service: Service, backends: Vec<Node>) -> Result<Ensured, Failure> {
        load::<P>()?.ensure(&service, &backends)
    }

    fn delete(service: Service) -> Result<Progress, Failure> {
        load::<P>()?.delete(&service)
    }
}

impl<P: ClusterRanges> cluster_ranges::api::Guest for Export<P> {
    fn get_ranges() -> Result<Ranges, Failure> {
        load::<P>()?.ranges()
    }
}

impl<P: Diagnostics> diagnostics::api::Guest for Export<P> {
    fn check() -> Result<String, Failure> {
        load::<P>()?.check()
    }
}

/// Runs a batch call; a plugin that does not load fails each of its items.
fn for_each<P: Plugin, T: Clone>(
    items: usize,
    call: impl FnOnce(P) -> Vec<Result<T, Failure>>,
) -> Vec<Result<T, Failure>> {
    load::<P>().map_or_else(|failure| vec![Err(failure); items], call)
}
