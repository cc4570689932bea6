//! Serves the socket on a thread of its own, so that no client can delay a write to the apiserver.

use std::{path::PathBuf, sync::Arc, thread, time::Duration};

use anyhow::Context;
use futures_util::TryStreamExt;
use hyper::{server::conn::http2, service::service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use rustix::net::{RecvFlags, recv, sockopt::set_socket_send_buffer_size};
use tokio::{
    io::{Interest, join},
    net::UnixStream,
    runtime::Handle,
    sync::{oneshot, watch},
    task::yield_now,
    time::{MissedTickBehavior, interval, sleep, timeout},
};
use tokio_util::{codec::FramedRead, io::StreamReader};
use tonic::service::Routes;
use tonic_reflection::server::Builder;
use tracing::{debug, error, warn};

use super::{
    Hub,
    api::{DESCRIPTORS, observer_server::ObserverServer},
    authority::{AuthorityRewriter, starts_call},
    fair_queues::{FairQueues, Queue},
    meter,
    service::Service,
    socket::Socket,
};
use crate::{
    clients::{Admission, Client, Clients, FROZEN_AFTER, Limit, Limits},
    grpc,
};

const MAX_REQUEST: usize = 4 << 10;
const MAX_HEADERS: u32 = 8 << 10;
/// How many connections, and calls on one connection, are allowed beyond one for each subscriber.
const SPARE: usize = 256;
/// The memory limit for all clients: a base, and an amount for each allowed subscriber.
const MEMORY: (usize, usize) = (16 << 20, 64 << 10);
/// The bytes of a connection's buffers, counted once it has sent its first byte.
const CONNECTION: usize = 40 << 10;
/// How much h2 buffers for one call before it waits for the client.
const CALL_BUFFER: usize = 8 << 10;
/// A connection's send buffer. The kernel doubles this size, and charges it to the daemon's memory.
const KERNEL_BUFFER: usize = 16 << 10;
/// Long enough for a subscriber that is paused in a debugger. At a limit, it can be evicted sooner.
const SILENCE: Duration = Duration::from_secs(600);
const FILE_CHECK: Duration = Duration::from_secs(1);

pub struct Options {
    pub path: PathBuf,
    pub group: Option<u32>,
    pub max_subscribers: usize,
    /// How many file descriptors the socket's clients may use, so that some are left for the health
    /// port.
    pub descriptors: usize,
}

/// Serves until it is dropped, and then removes the socket file.
pub struct Server {
    /// Why new clients cannot connect, if they cannot.
    pub fault: watch::Receiver<Option<String>>,
    pub runtime: Handle,
    thread: Option<(oneshot::Sender<()>, thread::JoinHandle<()>)>,
}

impl Server {
    pub async fn start(
        options: Options,
        hub: Arc<Hub>,
        count_refusal: impl Fn(Limit) + Send + Sync + 'static,
    ) -> anyhow::Result<Self> {
        let limits = Limits {
            connections: (options.max_subscribers + SPARE)
                .min(options.descriptors)
                .max(1),
            watches: options.max_subscribers,
            bytes: MEMORY.0 + MEMORY.1 * options.max_subscribers,
            silence: SILENCE,
        };
        let (faults, fault) = watch::channel(None);
        let acceptor = Acceptor {
            http: http(limits.connections as u32),
            clients: Clients::new("socket", limits, count_refusal),
            routes: routes(hub)?,
            fair_queues: FairQueues::new(),
            options,
            faults,
        };
        let ((started, start), (stop, stopped)) = (oneshot::channel(), oneshot::channel());
        let serve = move || {
            let mut runtime = tokio::runtime::Builder::new_current_thread();
            let bound = runtime
                .enable_all()
                .build()
                .map_err(Into::into)
                .and_then(|runtime| {
                    let Options { path, group, .. } = &acceptor.options;
                    anyhow::Ok((
                        runtime.block_on(Socket::bind(path, *group, "--socket"))?,
                        runtime,
                    ))
                });
            match bound {
                Ok((socket, runtime)) => {
                    let _ = started.send(Ok(runtime.handle().clone()));
                    runtime.block_on(acceptor.run(socket, stopped));
                }
                Err(error) => drop(started.send(Err(error))),
            }
        };
        let thread = thread::Builder::new().name("socket".into()).spawn(serve);
        let thread = Some((stop, thread.context("cannot start the socket's thread")?));
        let runtime = start.await??;
        Ok(Self {
            fault,
            runtime,
            thread,
        })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.thread.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

fn routes(hub: Arc<Hub>) -> Result<Routes, tonic_reflection::server::Error> {
    let reflection = || Builder::configure().register_encoded_file_descriptor_set(DESCRIPTORS);
    let (v1, v1alpha) = (reflection().build_v1()?, reflection().build_v1alpha()?);
    let observer = ObserverServer::new(Service { hub });
    Ok(Routes::new(observer.max_decoding_message_size(MAX_REQUEST))
        .add_service(v1.max_decoding_message_size(MAX_REQUEST))
        .add_service(v1alpha.max_decoding_message_size(MAX_REQUEST))
        .prepare())
}

/// tonic's server is not used, as it cannot close a single connection or bound what it buffers.
fn http(calls: u32) -> http2::Builder<TokioExecutor> {
    let mut http = http2::Builder::new(TokioExecutor::new());
    http.max_concurrent_streams(calls)
        .max_header_list_size(MAX_HEADERS)
        .max_send_buf_size(CALL_BUFFER)
        .initial_stream_window_size(CALL_BUFFER as u32)
        .auto_date_header(false)
        .timer(TokioTimer::new())
        .keep_alive_interval(FROZEN_AFTER / 2)
        .keep_alive_timeout(SILENCE);
    http
}

struct Acceptor {
    options: Options,
    clients: Arc<Clients>,
    http: http2::Builder<TokioExecutor>,
    routes: Routes,
    fair_queues: FairQueues,
    faults: watch::Sender<Option<String>>,
}

impl Acceptor {
    async fn run(self, mut socket: Socket, mut stopped: oneshot::Receiver<()>) {
        let mut checks = interval(FILE_CHECK);
        checks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                _ = &mut stopped => return,
                _ = checks.tick() => self.keep_bound(&mut socket).await,
                accepted = socket.listener.accept() => match accepted {
                    Ok((stream, _)) => self.admit(stream),
                    Err(error) => {
                        warn!(%error, "cannot accept on the socket");
                        sleep(FILE_CHECK).await;
                    }
                },
            }
            // Let this connection run before later ones can evict it.
            yield_now().await;
        }
    }

    async fn keep_bound(&self, socket: &mut Socket) {
        let mut fault = None;
        if !socket.is_in_place() {
            match Socket::bind(&self.options.path, self.options.group, "--socket").await {
                Ok(new) => {
                    *socket = new;
                    warn!("the socket file was gone; serving it again");
                }
                Err(error) => fault = Some(format!("the socket file is gone: {error}")),
            }
        }
        if self.faults.send_replace(fault.clone()) != fault {
            fault.inspect(|fault| error!("{fault}"));
        }
    }

    fn admit(&self, stream: UnixStream) {
        let pid = grpc::peer_pid(&stream).unwrap_or(0);
        let (http, routes, queue) = (
            self.http.clone(),
            self.routes.clone(),
            self.fair_queues.of(pid),
        );
        let serve = |admission| serve(stream, admission, queue, http, routes);
        self.clients.admit(Client::Process(pid), serve);
    }
}

async fn serve(
    stream: UnixStream,
    admission: Admission,
    queue: Queue,
    http: http2::Builder<TokioExecutor>,
    routes: Routes,
) {
    let peek = || Ok(recv(&stream, &mut [0], RecvFlags::PEEK)?);
    let first_byte = stream.async_io(Interest::READABLE, peek);
    if timeout(FROZEN_AFTER, first_byte).await.is_err() {
        return admission.end(Limit::Silence);
    }
    let Some(_buffers) = admission.hold(CONNECTION) else {
        return;
    };
    // This fails only on a descriptor that is not a socket.
    let _ = set_socket_send_buffer_size(&stream, KERNEL_BUFFER);
    let (input, output) = stream.into_split();
    let frames = FramedRead::with_capacity(input, AuthorityRewriter::default(), 1 << 10);
    let frames = frames.and_then(|frame| async {
        admission.mark_heard();
        if starts_call(&frame) {
            queue.wait().await;
        }
        Ok(frame)
    });
    let input = StreamReader::new(Box::pin(frames));
    let calls = service_fn(|request| meter::call(&routes, &admission, request));
    let connection = http.serve_connection(TokioIo::new(join(input, output)), calls);
    if let Err(error) = Box::pin(connection).await {
        debug!(%error, "a socket connection failed");
    }
}
