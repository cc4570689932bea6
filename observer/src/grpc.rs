//! A gRPC client connection over a unix socket. Unlike tonic's channel it never reconnects by
//! itself, so its peer is always the process that it was opened to.

use std::{
    io,
    os::fd::{AsFd, AsRawFd},
    path::{Path, PathBuf},
    task::{Context, Poll},
};

use futures_util::future::BoxFuture;
use hyper::{body::Incoming, client::conn::http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::{net::UnixStream, task::JoinHandle};
use tonic::body::Body;

#[derive(Clone)]
pub struct Channel(http2::SendRequest<Body>);

pub struct Connection {
    pub channel: Channel,
    /// 0 if the peer is outside our PID namespace.
    pub peer_pid: u32,
    /// What the peer has bound.
    pub peer_path: Option<PathBuf>,
    pub closed: JoinHandle<hyper::Result<()>>,
}

pub fn origin() -> http::Uri {
    http::Uri::from_static("http://localhost")
}

pub async fn connect(socket: &Path) -> io::Result<Connection> {
    let stream = UnixStream::connect(socket).await?;
    let peer_pid = peer_pid(&stream)?;
    let peer_path = stream.peer_addr()?.as_pathname().map(Path::to_owned);
    let handshake = http2::handshake(TokioExecutor::new(), TokioIo::new(stream));
    let (sender, connection) = handshake.await.map_err(io::Error::other)?;
    Ok(Connection {
        channel: Channel(sender),
        peer_pid,
        peer_path,
        closed: tokio::spawn(connection),
    })
}

pub fn peer_pid(socket: &impl AsFd) -> io::Result<u32> {
    let mut peer = libc::ucred {
        pid: 0,
        uid: 0,
        gid: 0,
    };
    let mut size = size_of::<libc::ucred>() as libc::socklen_t;
    let fd = socket.as_fd().as_raw_fd();
    // SAFETY: the pointer and size describe `peer`, which outlives the call.
    match unsafe {
        libc::getsockopt(
            fd,
            libc::SOL_SOCKET,
            libc::SO_PEERCRED,
            (&raw mut peer).cast(),
            &raw mut size,
        )
    } {
        0 => Ok(peer.pid.cast_unsigned()),
        _ => Err(io::Error::last_os_error()),
    }
}

impl tower::Service<http::Request<Body>> for Channel {
    type Response = http::Response<Incoming>;
    type Error = hyper::Error;
    type Future = BoxFuture<'static, hyper::Result<Self::Response>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<hyper::Result<()>> {
        self.0.poll_ready(context)
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        Box::pin(self.0.send_request(request))
    }
}
