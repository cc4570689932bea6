//! Finds the runtime that runs this node's pods, among the usual sockets, and stays connected to it.

use std::{
    os::unix::fs::FileTypeExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Result, anyhow, bail, ensure};
use futures_util::{StreamExt, stream::FuturesUnordered};
use tokio::{sync::watch, time::sleep};
use tracing::{info, warn};

use super::{Closed, Runtime, parse_endpoint};
use crate::host::{Host, Subject, USUAL_CRI_SOCKETS};

const RECONNECT_PAUSE: Duration = Duration::from_millis(100);
const GUESS_PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, strum::Display)]
enum Evidence {
    #[strum(to_string = "a setting names it")]
    Given,
    #[strum(to_string = "it runs the daemon's own pod")]
    OwnPod,
    #[strum(to_string = "it runs pods")]
    Pods,
    #[strum(to_string = "it answers, and no runtime has pods yet")]
    Guess,
}

struct Candidate {
    socket: PathBuf,
    evidence: Evidence,
    runtime: Runtime,
    closed: Closed,
}

#[derive(Clone)]
pub struct Search {
    host: Arc<Host>,
    pub own_pod_uid: Option<String>,
    /// The chosen socket. It never changes, so that an idle runtime is not chosen while the real
    /// one restarts.
    known: Option<(PathBuf, Evidence)>,
}

impl Search {
    /// Fails if no runtime seems to be installed. If a socket is missing but its directory exists,
    /// the runtime is assumed to be starting.
    pub fn new(
        host: Arc<Host>,
        given: Option<PathBuf>,
        own_pod_uid: Option<String>,
    ) -> Result<Self> {
        let variable = std::env::var("CONTAINER_RUNTIME_ENDPOINT").ok();
        let variable = variable.filter(|text| !text.is_empty() && given.is_none());
        let given = given.or(variable.as_deref().map(parse_endpoint).transpose()?);
        let cure = |cure: &str| host.denial.clone().unwrap_or(cure.to_owned());
        let has_directory = |socket: &Path| host.find(socket.with_file_name(".")).is_ok();
        match given.as_deref().map(|socket| (socket, host.find(socket))) {
            Some((socket, Ok(found))) => ensure!(
                found.metadata()?.file_type().is_socket(),
                "{} is not a socket; set --cri-socket to kubelet's --container-runtime-endpoint",
                socket.display()
            ),
            Some((socket, Err(_))) => ensure!(
                has_directory(socket),
                "the directory of the CRI socket {} does not exist; {}",
                socket.display(),
                cure("correct --cri-socket, and give a pod hostPID or mount that directory")
            ),
            None => ensure!(
                USUAL_CRI_SOCKETS.map(Path::new).iter().any(|socket| {
                    let is_shared = socket.with_file_name("").ends_with("run");
                    host.find(socket).is_ok() || (!is_shared && has_directory(socket))
                }),
                "found no CRI socket at {}; {}",
                USUAL_CRI_SOCKETS.join(", "),
                cure("pass --cri-socket, and give a pod hostPID")
            ),
        }
        Ok(Self {
            known: given.map(|socket| (socket, Evidence::Given)),
            host,
            own_pod_uid,
        })
    }

    pub async fn connect(&mut self) -> Result<Runtime> {
        let best = self.best().await?;
        self.adopt(&best);
        Ok(best.runtime)
    }

    /// Keeps a connection up for as long as the process runs.
    pub fn maintain(mut self) -> watch::Receiver<Option<Runtime>> {
        let (current, receiver) = watch::channel(None);
        tokio::spawn(async move {
            let mut last_complaint = String::new();
            loop {
                match self.best().await {
                    Ok(best) => {
                        last_complaint.clear();
                        self.serve(best, &current).await;
                        current.send_replace(None);
                    }
                    Err(error) if error.to_string() != last_complaint => {
                        last_complaint = error.to_string();
                        warn!(%error, "waiting for the runtime");
                    }
                    Err(_) => {}
                }
                sleep(RECONNECT_PAUSE).await;
            }
        });
        receiver
    }

    /// Returns when the connection ends, or was a guess that has proved wrong.
    async fn serve(&mut self, chosen: Candidate, current: &watch::Sender<Option<Runtime>>) {
        self.adopt(&chosen);
        let Candidate {
            socket,
            runtime,
            closed,
            ..
        } = chosen;
        info!(runtime = runtime.description, socket = %socket.display(), "connected to the runtime");
        if let Err(reason) = &runtime.pid {
            warn!(%reason, "CNI calls will not be seen: only CRI names sandboxes, which is later");
        }
        current.send_replace(Some(runtime));
        let finds_another = async {
            while self.known.is_none() {
                sleep(GUESS_PAUSE).await;
                if let Ok(best) = self.best().await
                    && best.evidence != Evidence::Guess
                {
                    self.adopt(&best);
                }
            }
            (self.known.as_ref()).is_some_and(|(known, _)| *known != socket)
        };
        tokio::select! {
            _ = closed => {}
            true = finds_another => {}
        }
    }

    fn adopt(&mut self, chosen: &Candidate) {
        let Candidate {
            socket,
            evidence,
            runtime,
            ..
        } = chosen;
        (self.host.findings).note(Subject::CriSocket, socket.display(), evidence);
        self.host.follow_runtime(runtime.pid.ok());
        self.known = (*evidence != Evidence::Guess).then(|| (socket.clone(), *evidence));
    }

    /// Asks all usual sockets at once, so that one that hangs does not hide the others.
    async fn best(&self) -> Result<Candidate> {
        if let Some((socket, evidence)) = self.known.clone() {
            let (runtime, closed) = Runtime::connect(&self.host, &socket).await?;
            return Ok(Candidate {
                socket,
                evidence,
                runtime,
                closed,
            });
        }
        let present = (USUAL_CRI_SOCKETS.into_iter()).filter(|it| self.host.find(it).is_ok());
        let ask = async |(rank, socket)| (rank, self.ask(Path::new(socket)).await);
        let mut pending = FuturesUnordered::from_iter(present.enumerate().map(ask));
        let mut answers = Vec::new();
        while let Some((rank, answer)) = pending.next().await {
            match answer {
                Ok(candidate) if candidate.evidence != Evidence::Guess => return Ok(candidate),
                answer => answers.push((rank, answer)),
            }
        }
        answers.sort_by_key(|(rank, answer)| (answer.is_err(), *rank));
        let mut complaints = Vec::new();
        for (_, answer) in answers {
            match answer {
                Ok(guess) => return Ok(guess),
                Err(error) => complaints.push(error.to_string()),
            }
        }
        ensure!(
            !complaints.is_empty(),
            "no usual CRI socket exists; start the runtime, or pass --cri-socket"
        );
        Err(anyhow!(complaints.join(". And ")))
    }

    async fn ask(&self, socket: &Path) -> Result<Candidate> {
        let (runtime, closed) = Runtime::connect(&self.host, socket).await?;
        let name = socket.display();
        let listed = (runtime.list(None).await).map_err(|status| {
            anyhow!(
                "{name} lists no pods: {}; see the runtime's log",
                status.message()
            )
        })?;
        let mut running = listed.iter().filter(|it| it.ready);
        let evidence = match &self.own_pod_uid {
            Some(uid) if running.any(|it| *it.pod.uid == **uid) => Evidence::OwnPod,
            Some(_) => bail!(
                "{name} does not run the daemon's own pod; set --cri-socket to kubelet's --container-runtime-endpoint"
            ),
            None if running.next().is_some() => Evidence::Pods,
            None => Evidence::Guess,
        };
        Ok(Candidate {
            socket: socket.to_owned(),
            evidence,
            runtime,
            closed,
        })
    }
}
