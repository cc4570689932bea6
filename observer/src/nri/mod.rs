//! The NRI plugin. It passes each `RunPodSandbox` to the core, and answers when the core says so.

mod messages;
mod wire;

use std::{
    collections::HashMap,
    convert::Infallible,
    io,
    path::{Path, PathBuf},
    time::Duration,
};

use futures_util::{FutureExt, SinkExt, StreamExt};
use observer_core::{Health, Input, Part, SandboxId};
use tokio::{
    io::Interest,
    net::UnixStream,
    sync::{mpsc, watch},
    time::{sleep, timeout},
};
use tokio_util::codec::Framed;
use tracing::info;

use self::{
    messages::Call,
    wire::{Codec, Message, Service},
};

pub const DEFAULT_SOCKET: &str = "/var/run/nri/nri.sock";
/// That of runtimes which announce none, unless the operator has raised it.
const USUAL_PATIENCE: Duration = Duration::from_secs(2);
const CONNECT_PAUSE: Duration = Duration::from_millis(250);
/// Each registration stalls the runtime for a moment, so one that failed is not repeated soon.
const FAILURE_PAUSE: Duration = Duration::from_secs(10);
/// Some runtimes keep the connection of a plugin that they have failed to synchronize.
const SYNCHRONIZATION_LIMIT: Duration = Duration::from_secs(30);

#[derive(Debug, thiserror::Error)]
pub enum NriError {
    #[error(
        "cannot connect to NRI at {}: {cause}; the gate needs containerd 2 or CRI-O 1.30, or containerd 1.7 \
         with `disable = false` under [plugins.\"io.containerd.nri.v1.nri\"], and the right --nri-socket",
        socket.display()
    )]
    Socket { socket: PathBuf, cause: io::Error },
    #[error("the runtime refused the NRI plugin: {0}; see the runtime's log")]
    Refused(String),
    #[error(
        "the runtime has not synchronized the NRI plugin; its log says why, and containerd 1.7 \
         cannot once its pods' annotations add up to 4 MiB"
    )]
    Unsynchronized,
    #[error("the runtime closed the NRI connection; the gate registers again by itself")]
    Closed,
    #[error("the NRI connection failed: {0}; the gate registers again by itself")]
    Failed(#[from] io::Error),
}

pub async fn connect(socket: &Path) -> Result<UnixStream, NriError> {
    UnixStream::connect(socket).await.map_err(|cause| {
        let socket = socket.to_owned();
        NriError::Socket { socket, cause }
    })
}

pub struct Plugin<F> {
    pub socket: PathBuf,
    pub gate_timeout: Duration,
    pub health: watch::Receiver<Health>,
    /// It needs no bound, as each release answers one hook and the runtime sends one at a time.
    pub releases: mpsc::UnboundedReceiver<SandboxId>,
    pub deliver: F,
}

impl<F: Fn(Input)> Plugin<F> {
    pub async fn run(mut self) {
        loop {
            sleep(self.attempt().await).await;
        }
    }

    /// Returns the pause before the next one.
    async fn attempt(&mut self) -> Duration {
        let is_safe = self.health.wait_for(|it| it.registration_risk.is_none());
        let _ = timeout(CONNECT_PAUSE, is_safe).await;
        let risk = self.health.borrow().registration_risk.clone();
        if let Some(risk) = risk.filter(|_| self.socket.exists()) {
            self.report(format!("the gate waits to register with NRI: {risk}"));
            return Duration::ZERO;
        }
        let mut is_synchronized = false;
        let Err(error) = self.serve(&mut is_synchronized).await;
        if is_synchronized {
            (self.deliver)(Input::Nri(None));
        }
        self.report(error.to_string());
        match error {
            NriError::Socket { .. } => CONNECT_PAUSE,
            _ if is_synchronized => CONNECT_PAUSE,
            _ => FAILURE_PAUSE,
        }
    }

    fn report(&self, problem: String) {
        (self.deliver)(Input::Problem(Part::Nri, Some(problem.into())));
    }

    async fn serve(&mut self, is_synchronized: &mut bool) -> Result<Infallible, NriError> {
        let mut wire = Framed::new(connect(&self.socket).await?, Codec::default());
        (wire.send((Service::Runtime, 1, messages::registration()))).await?;
        let mut limit = std::pin::pin!(sleep(SYNCHRONIZATION_LIMIT));
        let mut patience = USUAL_PATIENCE.max(self.gate_timeout.saturating_mul(2));
        let mut held = HashMap::new();
        loop {
            let Message {
                service,
                stream,
                body,
            } = tokio::select! {
                message = wire.next() => message.ok_or(NriError::Closed)??,
                Some(sandbox) = self.releases.recv() => {
                    if let Some(stream) = held.remove(&sandbox) {
                        wire.send((Service::Plugin, stream, Call::Other.answer())).await?;
                    }
                    continue;
                }
                () = &mut limit, if !*is_synchronized => return Err(NriError::Unsynchronized),
            };
            let call = match (service, body) {
                (Service::Runtime, body) => match body.and_then(messages::refusal) {
                    Some(reason) => return Err(NriError::Refused(reason)),
                    None => continue,
                },
                // No other call can be that large.
                (_, None) => Call::Synchronize { has_more: false },
                (_, Some(body)) => Call::parse(body),
            };
            if let Call::RunPodSandbox(hook) = call {
                // After a freeze, the runtime has long since started this pod without an answer.
                let readiness = wire.get_ref().ready(Interest::READABLE).now_or_never();
                if readiness.transpose()?.is_some_and(|it| it.is_read_closed()) {
                    return Err(NriError::Closed);
                }
                held.insert(hook.sandbox.clone(), stream);
                (self.deliver)(Input::Hook(hook));
                continue;
            }
            wire.send((Service::Plugin, stream, call.answer())).await?;
            match call {
                Call::Configure(Some(announced)) => patience = announced,
                Call::Synchronize { has_more: false } => {
                    info!(runtime_timeout = ?patience, "the gate is holding pods");
                    *is_synchronized = true;
                    (self.deliver)(Input::Nri(Some(patience)));
                    (self.deliver)(Input::Problem(Part::Nri, None));
                }
                _ => {}
            }
        }
    }
}
