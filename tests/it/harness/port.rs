use std::fmt;
use std::net::SocketAddr;

use tokio::net::TcpSocket;

/// A loopback port that stays this test's own while the program that listens on it is down.
///
/// It is bound but not listening: connections are refused, the kernel gives it to nobody else, and a program that
/// sets `SO_REUSEADDR`, as servers do, can listen on it.
pub struct Port(TcpSocket);

impl Port {
    pub fn reserve() -> Self {
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_reuseaddr(true).unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        Self(socket)
    }

    pub fn address(&self) -> SocketAddr {
        self.0.local_addr().unwrap()
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.address().port().fmt(f)
    }
}
