//! The gate's socket. It has a directory of its own, so that no dataplane's mount includes it.

use std::{
    collections::HashMap,
    io,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use observer_core::{CallId, GateCall, GateOutcome, Input, MAX_GATE_TIMEOUT};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::UnixStream,
    runtime::Handle,
    sync::{Semaphore, mpsc},
    task::JoinSet,
    time::{sleep, timeout},
};
use tracing::{debug, warn};

use super::protocol::{self, MAX_LINE, Reply, Request};
use crate::{clock, feed::Socket, host::Host};

/// Twice the pods of a large node. Further calls wait in the socket's backlog, which counts against
/// their timeout.
const MAX_CALLS: usize = 512;
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

type Deliver = Arc<dyn Fn(Input) + Send + Sync>;

/// The calls that the core has yet to answer.
#[derive(Default)]
pub struct Calls(Mutex<Unanswered>);

#[derive(Default)]
struct Unanswered {
    last_id: u64,
    /// A call gets two replies at most.
    replies: HashMap<CallId, mpsc::UnboundedSender<Reply>>,
}

impl Calls {
    pub fn answer(&self, id: CallId, outcome: &GateOutcome) {
        self.reply(id, outcome.refusal(), None);
        self.lock().replies.remove(&id);
    }

    pub fn extend(&self, id: CallId, by: Duration) {
        self.reply(id, None, Some(by));
    }

    fn reply(&self, id: CallId, refusal: Option<String>, next_within: Option<Duration>) {
        if let Some(replies) = self.lock().replies.get(&id) {
            // The plugin may have hung up.
            let _ = replies.send(Reply {
                refusal,
                next_within,
            });
        }
    }

    fn begin(&self) -> (CallId, mpsc::UnboundedReceiver<Reply>) {
        let mut calls = self.lock();
        calls.last_id += 1;
        let id = CallId(calls.last_id);
        let (sender, replies) = mpsc::unbounded_channel();
        calls.replies.insert(id, sender);
        (id, replies)
    }

    fn lock(&self) -> MutexGuard<'_, Unanswered> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub fn is_served(host: &Host, socket: &Path) -> bool {
    (host.find(socket)).is_ok_and(|it| std::os::unix::net::UnixStream::connect(&*it).is_ok())
}

pub struct Server {
    path: PathBuf,
    calls: Arc<Calls>,
    deliver: Deliver,
    /// The main thread's runtime. Calls run on it, so that a slow disk under the installer delays
    /// none.
    tasks: Handle,
    /// Dropping the set ends the task that accepts.
    serving: Option<(Arc<Socket>, JoinSet<()>)>,
}

impl Server {
    pub fn new(path: PathBuf, calls: Arc<Calls>, deliver: Deliver) -> Self {
        Self {
            path,
            calls,
            deliver,
            tasks: Handle::current(),
            serving: None,
        }
    }

    /// Binds the socket, unless it is bound and its file still exists.
    pub(super) async fn open(&mut self) -> anyhow::Result<()> {
        if self
            .serving
            .as_ref()
            .is_some_and(|(socket, _)| socket.is_in_place())
        {
            return Ok(());
        }
        let path = self.path.clone();
        let bind = async move { Socket::bind(&path, None, "--gate-socket").await };
        let socket = Arc::new(self.tasks.spawn(bind).await??);
        let mut task = JoinSet::new();
        let accepting = accept(socket.clone(), self.calls.clone(), self.deliver.clone());
        task.spawn_on(accepting, &self.tasks);
        self.serving = Some((socket, task));
        Ok(())
    }

    pub(super) fn close(&mut self) {
        self.serving = None;
    }
}

async fn accept(socket: Arc<Socket>, calls: Arc<Calls>, deliver: Deliver) {
    let permits = Arc::new(Semaphore::new(MAX_CALLS));
    while let Ok(permit) = permits.clone().acquire_owned().await {
        match socket.listener.accept().await {
            Ok((stream, _)) => {
                let (calls, deliver) = (calls.clone(), deliver.clone());
                tokio::spawn(async move {
                    if let Err(error) = serve(stream, &calls, &*deliver).await {
                        debug!(%error, "a call at the gate failed");
                    }
                    drop(permit);
                });
            }
            Err(error) => {
                warn!(%error, "cannot accept on the gate's socket");
                sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}

async fn serve(
    mut stream: UnixStream,
    calls: &Calls,
    deliver: &(dyn Fn(Input) + Send + Sync),
) -> io::Result<()> {
    let (input, mut output) = stream.split();
    let mut input = BufReader::with_capacity(1 << 10, input.take(MAX_LINE));
    let mut line = String::new();
    timeout(MAX_GATE_TIMEOUT, input.read_line(&mut line)).await??;
    let mut call = GateCall::from(&serde_json::from_str::<Request>(&line)?);
    call.at = call.at.min(clock::now());

    let (id, mut replies) = calls.begin();
    deliver(Input::GateCall(id, call));
    loop {
        tokio::select! {
            biased;
            reply = replies.recv() => {
                let Some(reply) = reply else { return Ok(()) };
                // This fails only if the plugin has hung up, which the next read shows.
                let _ = output.write_all(&protocol::line(&reply)?).await;
            }
            _ = input.read_u8() => {
                deliver(Input::HungUp(id));
                return Ok(());
            }
        }
    }
}
