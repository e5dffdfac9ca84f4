use std::io;
use std::net::SocketAddr;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

/// A loopback TCP proxy that plays a bad network.
pub struct Proxy {
    address: SocketAddr,
    network: watch::Sender<Network>,
    _accepting: AbortOnDropHandle<()>,
}

#[derive(Clone, Copy, Default)]
struct Network {
    accepted: u64,
    is_stalled: bool,
    is_cut: bool,
    /// Connections are numbered from 1. Those up to here are closed,
    closed: u64,
    /// and those up to here stay open but never carry another byte.
    forgotten: u64,
}

impl Proxy {
    pub async fn to(upstream: SocketAddr) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let network = watch::Sender::new(Network::default());
        let accepting = tokio::spawn(accept(listener, upstream, network.clone()));
        Self { address, network, _accepting: AbortOnDropHandle::new(accepting) }
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Holds every byte, on old and new connections, until [`Self::resume`].
    pub fn stall(&self) {
        self.network.send_modify(|network| network.is_stalled = true);
    }

    /// Closes every connection, and each new one until [`Self::resume`].
    pub fn cut(&self) {
        self.network.send_modify(|network| (network.is_cut, network.closed) = (true, network.accepted));
    }

    /// Silences the present connections for good, as a firewall that lost its table does. New ones are not affected.
    pub fn forget(&self) {
        self.network.send_modify(|network| network.forgotten = network.accepted);
    }

    pub fn resume(&self) {
        self.network.send_modify(|network| (network.is_stalled, network.is_cut) = (false, false));
    }
}

async fn accept(listener: TcpListener, upstream: SocketAddr, network: watch::Sender<Network>) {
    let mut connections = JoinSet::new();
    while let Ok((client, _)) = listener.accept().await {
        network.send_modify(|network| network.accepted += 1);
        let Network { accepted: number, is_cut, .. } = *network.borrow();
        if !is_cut {
            connections.spawn(relay(client, upstream, number, network.subscribe()));
        }
        while connections.try_join_next().is_some() {}
    }
}

async fn relay(
    mut client: TcpStream,
    upstream: SocketAddr,
    number: u64,
    network: watch::Receiver<Network>,
) -> io::Result<()> {
    let mut server = TcpStream::connect(upstream).await?;
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
    let mut watcher = network.clone();
    tokio::select! {
        _ = watcher.wait_for(|network| number <= network.closed) => Ok(()),
        ended = carry(from_client, to_server, number, network.clone()) => ended,
        ended = carry(from_server, to_client, number, network) => ended,
    }
}

async fn carry(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    number: u64,
    mut network: watch::Receiver<Network>,
) -> io::Result<()> {
    let mut buffer = vec![0; 16 * 1024];
    loop {
        let read = from.read(&mut buffer).await;
        network
            .wait_for(|network| !network.is_stalled && number > network.forgotten)
            .await
            .map_err(io::Error::other)?;
        match read? {
            0 => return Ok(()),
            length => to.write_all(&buffer[..length]).await?,
        }
    }
}
