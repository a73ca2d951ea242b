//! Loopback ports that no parallel test, in this process or another, can take.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::ops::Range;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{self, UnixListener};

/// Below the kernel's ephemeral range, so that no outgoing connection takes a port while its server restarts.
const RANGE: Range<u16> = 15000..30000;

/// A port on 127.0.0.1 that is reserved, but not bound, until this is dropped.
pub struct Port {
    number: u16,
    /// An abstract socket named for the port: exclusive within the network namespace, and freed even by SIGKILL.
    _claim: UnixListener,
}

impl Port {
    pub fn reserve() -> Self {
        std::iter::repeat_with(|| fastrand::u16(RANGE))
            .take(1000)
            .find_map(Self::claim)
            .expect("a free loopback port")
    }

    /// That very port, which only a test in a network namespace of its own can count on.
    pub fn exactly(number: u16) -> Self {
        crate::netns::assert_isolated();
        Self::claim(number).unwrap_or_else(|| panic!("port {number} is taken"))
    }

    fn claim(number: u16) -> Option<Self> {
        let name =
            net::SocketAddr::from_abstract_name(format!("wasm-ccm-test-port-{number}")).ok()?;
        let claim = UnixListener::bind_addr(&name).ok()?;
        TcpListener::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
        Some(Self { number, _claim: claim })
    }

    pub fn number(&self) -> u16 {
        self.number
    }

    pub fn address(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.number).into()
    }
}
