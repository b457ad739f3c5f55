//! Loopback ports that no other sandbox will take.

use std::{
    fmt,
    net::{Ipv4Addr, SocketAddr, UdpSocket},
    ops::Range,
};

use anyhow::{Context, Result};
use tokio::net::TcpSocket;

/// Below the ports that the kernel gives to outgoing connections, so none of those can take one.
const PORTS: Range<u16> = 10_000..20_000;
const LOCK_OFFSET: u16 = 12_000;

/// A free loopback port, which stays ours even while its server is stopped.
///
/// The lock is a UDP socket on a companion port: it works between processes, needs no file, and dies with us.
#[derive(Debug)]
pub struct Port {
    number: u16,
    _lock: UdpSocket,
}

impl Port {
    pub fn reserve() -> Result<Self> {
        let mut candidates = std::iter::repeat_with(|| fastrand::u16(PORTS)).take(1000);
        candidates.find_map(|number| Self::claim(number).ok()).context("found no free port on 127.0.0.1")
    }

    pub fn claim(number: u16) -> std::io::Result<Self> {
        let lock = UdpSocket::bind((Ipv4Addr::LOCALHOST, number.wrapping_add(LOCK_OFFSET)))?;
        let port = Self { number, _lock: lock };
        // It never listens, so a copy that another thread's fork holds for a moment is in nobody's way.
        let probe = TcpSocket::new_v4()?;
        probe.set_reuseaddr(true)?;
        probe.bind(port.address())?;
        Ok(port)
    }

    pub fn number(&self) -> u16 {
        self.number
    }

    pub fn address(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.number).into()
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.number.fmt(f)
    }
}
