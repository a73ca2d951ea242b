//! From searches to verdicts, in such a way that "not found" never deletes a Node by itself.
//!
//! A cloud also says "not found" to the credentials of another project, or for a wrong region.
//! So [`Lookup`] keeps the search apart from the proof, and has no default for the proof.
//!
//! ```
//! use wasm_ccm_sdk::lookup::{Lookup, Proof};
//! use wasm_ccm_sdk::provider_id::MachineId;
//! use wasm_ccm_sdk::{Absence, Failure, Instance, Node, Verdict};
//!
//! struct ServerId(u64);
//!
//! impl MachineId for ServerId {
//!     const SCHEMES: &[&str] = &["example"];
//!     const FORM: &str = "example://NUMBER";
//!
//!     fn parse(_scheme: &str, rest: &str) -> Option<Self> {
//!         rest.parse().ok().map(ServerId)
//!     }
//! }
//!
//! /// What one call has read of the cloud.
//! struct Servers {
//!     listed: Vec<(u64, &'static str)>,
//!     deleted: Vec<u64>,
//! }
//!
//! fn instance((id, _): &(u64, &str)) -> Instance {
//!     Instance::new(format!("example://{id}"))
//! }
//!
//! impl Lookup for Servers {
//!     type Id = ServerId;
//!
//!     fn by_id(&self, _node: &Node, id: &ServerId) -> Result<Option<Instance>, Failure> {
//!         Ok(self.listed.iter().find(|server| server.0 == id.0).map(instance))
//!     }
//!
//!     fn without_id(&self, node: &Node) -> Result<Option<Instance>, Failure> {
//!         Ok(self.listed.iter().find(|server| server.1 == node.name).map(instance))
//!     }
//!
//!     fn prove_gone(&self, _node: &Node, ServerId(id): &ServerId) -> Result<Proof, Failure> {
//!         Ok(if self.deleted.contains(id) {
//!             Proof::Gone(format!("the audit log shows that server {id} was deleted"))
//!         } else {
//!             Proof::Unproved(Absence::incomplete(format!("server {id} is not listed")))
//!         })
//!     }
//! }
//!
//! let servers = Servers { listed: vec![(1, "w1")], deleted: vec![2] };
//! let node = |id: &str| Node { provider_id: Some(id.into()), ..Node::new("w9") };
//! assert!(matches!(servers.verdict(&Node::new("w1")), Verdict::Found(_)));
//! assert!(matches!(servers.verdict(&node("example://2")), Verdict::Gone(_)));
//! assert_eq!(servers.verdict(&node("example://3")), Verdict::not_seen("server 3 is not listed"));
//! ```

use crate::provider_id::{MachineId, ProviderId};
use crate::{Absence, Failure, Instance, Node, Verdict};

/// What is known of a machine that its ID did not find.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Proof {
    /// It no longer exists, and the text is the evidence. This can delete the Node.
    Gone(String),
    /// It may exist where these credentials do not see it.
    Unproved(Absence),
}

/// One call's search. Read the cloud's list once, when the value is made, for all of its Nodes.
pub trait Lookup {
    /// What this provider's IDs name.
    type Id: MachineId;

    /// The machine that the Node's provider ID names. Never fall back to the Node's name: another
    /// machine may have taken it.
    fn by_id(&self, node: &Node, id: &Self::Id) -> Result<Option<Instance>, Failure>;

    /// The machine of a Node that has no provider ID, by its system UUID or its name. If several
    /// fit, fail: the ID is written only once.
    fn without_id(&self, node: &Node) -> Result<Option<Instance>, Failure>;

    /// Asked after [`Lookup::by_id`] found nothing. [`Proof::Gone`] needs a record of the deletion,
    /// or a "not found" from credentials that are shown to see the place where the machine was.
    fn prove_gone(&self, node: &Node, id: &Self::Id) -> Result<Proof, Failure>;

    /// Asked after [`Lookup::without_id`] found nothing: where was the search, and was it complete?
    fn absence(&self, node: &Node) -> Result<Absence, Failure> {
        Ok(Absence::incomplete(format!("no machine was found for {:?}", node.name)))
    }

    /// False leaves the Node to another provider, whatever its provider ID.
    fn is_mine(&self, _node: &Node) -> bool {
        true
    }

    /// The verdict on one Node.
    fn verdict(&self, node: &Node) -> Verdict {
        decide(self, node).into()
    }

    /// The answer of [`Instances::lookup`](crate::Instances::lookup). A failure is one Node's alone.
    fn verdicts(&self, nodes: &[Node]) -> Vec<Verdict> {
        nodes.iter().map(|node| self.verdict(node)).collect()
    }
}

fn decide<L: Lookup + ?Sized>(lookup: &L, node: &Node) -> Result<Verdict, Failure> {
    if !lookup.is_mine(node) {
        return Ok(Verdict::NotMine);
    }
    match ProviderId::<L::Id>::of(node) {
        ProviderId::Foreign => Ok(Verdict::NotMine),
        ProviderId::Malformed => {
            let id = node.provider_id.as_deref().unwrap_or_default();
            let wrong = match L::Id::FORM.split_once(" or ") {
                Some((one, other)) => format!("neither {one} nor {other}"),
                None => format!("not {}", L::Id::FORM),
            };
            Err(Failure::permanent(format!(
                "the provider ID {id:?} is {wrong}: correct what sets it, then delete the Node so \
                 that it registers again"
            )))
        }
        ProviderId::Unset => Ok(match lookup.without_id(node)? {
            Some(instance) => Verdict::Found(instance),
            None => Verdict::Absent(lookup.absence(node)?),
        }),
        ProviderId::Own(id) => Ok(match lookup.by_id(node, &id)? {
            Some(instance) => Verdict::Found(instance),
            None => match lookup.prove_gone(node, &id)? {
                Proof::Gone(evidence) => Verdict::Gone(evidence),
                Proof::Unproved(absence) => Verdict::Absent(absence),
            },
        }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Number(u8);

    impl MachineId for Number {
        const SCHEMES: &[&str] = &["a"];
        const FORM: &str = "a://NUMBER";

        fn parse(_scheme: &str, rest: &str) -> Option<Self> {
            rest.parse().ok().map(Number)
        }
    }

    /// Finds machine 1, fails to search for 2 and to judge 3, and calls every other gone.
    struct Eager;

    impl Lookup for Eager {
        type Id = Number;

        fn by_id(&self, _node: &Node, id: &Number) -> Result<Option<Instance>, Failure> {
            match id.0 {
                1 => Ok(Some(Instance::new("a://1"))),
                2 => Err(Failure::retryable("no list")),
                _ => Ok(None),
            }
        }

        fn without_id(&self, _node: &Node) -> Result<Option<Instance>, Failure> {
            Ok(None)
        }

        fn prove_gone(&self, _node: &Node, id: &Number) -> Result<Proof, Failure> {
            if id.0 == 3 { Err(Failure::retryable("no log")) } else { Ok(Proof::Gone("x".into())) }
        }

        fn is_mine(&self, node: &Node) -> bool {
            node.name != "unmanaged"
        }
    }

    #[test]
    fn only_a_well_formed_id_that_was_searched_for_can_be_gone() {
        let node = |id: &str| Node { provider_id: Some(id.into()), ..Node::new("w1") };
        let failed = |message: &str| Verdict::Failed(Failure::retryable(message));
        assert_eq!(
            Eager.verdicts(&["a://1", "a://2", "a://3", "a://4", "b://4", ""].map(node)),
            [
                Verdict::Found(Instance::new("a://1")),
                failed("no list"),
                failed("no log"),
                Verdict::Gone("x".into()),
                Verdict::NotMine,
                Verdict::not_seen("no machine was found for \"w1\""),
            ]
        );
        let Verdict::Failed(failure) = Eager.verdict(&node("a://x")) else { panic!("no failure") };
        assert!(failure.message.starts_with("the provider ID \"a://x\" is not a://NUMBER"));
        let unmanaged = Node { name: "unmanaged".into(), ..node("a://4") };
        assert_eq!(Eager.verdict(&unmanaged), Verdict::NotMine);
    }
}
