//! Opens the sockets that the server listens on.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use anyhow::Context;
use socket2::SockRef;
use tokio::net::{TcpListener, TcpSocket};

/// The default of 128 drops part of a burst of connections, which then retry after a second.
const BACKLOG: u32 = 4096;

/// `[::]` stands for every address of both families, and for those of IPv4 on a host without IPv6.
pub fn listen(address: SocketAddr) -> anyhow::Result<TcpListener> {
    let listener = match open(address) {
        Err(error)
            if address.ip() == Ipv6Addr::UNSPECIFIED
                && error.kind() != io::ErrorKind::AddrInUse =>
        {
            open((Ipv4Addr::UNSPECIFIED, address.port()).into())
        }
        opened => opened,
    };
    listener.with_context(|| format!("cannot listen on {address}"))
}

fn open(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    if address.is_ipv6() {
        // The sysctl `net.ipv6.bindv6only` would decide otherwise.
        SockRef::from(&socket).set_only_v6(false)?;
    }
    socket.set_reuseaddr(cfg!(unix))?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}
