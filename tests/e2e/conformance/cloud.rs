//! The tests' handle on the simulator of a built-in provider's cloud.

use wasm_ccm_contract::Node;

/// Machines are numbered from 1. A fault that hides only some of them must hide this one.
pub const VICTIM: u8 = 3;

pub trait Cloud: Sized + 'static {
    /// Of the provider, and of the file with its cases.
    const NAME: &str;

    /// False if a stopped or destroyed machine merely falls silent. The provider must then never
    /// call one gone or running.
    const SEES_POWER_AND_DELETION: bool = true;

    /// False if the API has no pages. The provider must then find everything without asking for one.
    const HAS_PAGES: bool = true;

    /// At least one of each [`Trouble`].
    const FAULTS: &'static [Fault<Self>];

    /// Starts a simulator on loopback, without machines.
    async fn start() -> Self;

    /// The plugin's config. With [`Cloud::env`], it points every endpoint at the simulator.
    fn config(&self) -> String;

    /// The host's whole environment.
    fn env(&self) -> Vec<(&'static str, String)>;

    /// Creates a running machine, and returns its provider ID. Fills in what its kubelet would
    /// report beyond the name, such as an IP or a UUID.
    fn add(&mut self, number: u8, node: &mut Node) -> String;

    fn stop(&self, number: u8);

    fn destroy(&self, number: u8);

    /// Serves at most two items a page from now on.
    fn force_paging(&self);

    /// Whether any request has asked for a page after the first.
    fn served_a_later_page(&self) -> bool;

    /// Ends every fault.
    fn heal(&self);
}

/// One way in which the cloud keeps existing machines from the provider.
pub struct Fault<C> {
    pub trouble: Trouble,
    pub name: &'static str,
    pub inject: fn(&C),
}

impl<C> Fault<C> {
    pub const fn new(trouble: Trouble, name: &'static str, inject: fn(&C)) -> Self {
        Self { trouble, name, inject }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Trouble {
    /// Every request is refused for its credentials.
    Denied,
    /// Every request is refused for its rate.
    Throttled,
    /// The API answers, but [`VICTIM`], and perhaps others, cannot be seen.
    Partial,
}
