//! The only wiring. One task owns the tracker and the publisher, feeds them what the kernel thread,
//! the runtime and the apiserver deliver, and carries out what they return. It never waits for I/O.

mod process;
mod publishing;
mod start;
mod tracking;

use std::{
    collections::HashMap, future::pending, net::SocketAddr, path::PathBuf, sync::Arc,
    time::Duration,
};

use anyhow::Context;
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::{mpsc, oneshot, watch},
    task::JoinSet,
    time::{sleep, timeout},
};
use tracing::info;

pub use self::start::run;
use crate::{
    admin::Metrics,
    cluster::{Api, ApiError, NodeIps, Update},
    feed::Hub,
    kernel,
    model::{Observation, Pod, PodName, Time},
    publish::{self, Publisher},
    runtime::Runtime,
    tracker::{self, Tracker},
};

/// Time for subscribers to hear that the daemon is stopping, and for writes in flight to land.
const LAST_WORDS: Duration = Duration::from_millis(50);
const LAST_WRITES: Duration = Duration::from_secs(1);

pub struct Settings {
    pub node_name: String,
    pub cri_socket: PathBuf,
    /// `None` runs without an apiserver.
    pub cluster: Option<kube::Config>,
    pub socket: PathBuf,
    pub socket_group: Option<u32>,
    pub max_subscribers: u32,
    pub listen: Option<SocketAddr>,
    pub kernel: kernel::Options,
    pub publish: publish::Settings,
    pub follow_node: bool,
    pub resync_interval: Duration,
    pub nice: i32,
}

/// `None` if the write was cancelled.
type WriteResult = Option<Result<String, ApiError>>;

struct Daemon {
    tracker: Tracker,
    publisher: Publisher,
    hub: Arc<Hub>,
    metrics: Arc<Metrics>,

    kernel: kernel::Commands,
    has_bpf: bool,
    observations: mpsc::Receiver<Vec<Observation>>,

    runtime: watch::Receiver<Option<Runtime>>,
    answers: JoinSet<(tracker::Input, Option<tonic::Status>)>,

    api: Option<Api>,
    pods: Option<mpsc::Receiver<Update<Arc<Pod>>>>,
    node: Option<mpsc::Receiver<Update<NodeIps>>>,
    writes: JoinSet<(PodName, WriteResult)>,
    /// Dropping a sender cancels that pod's write.
    cancellations: HashMap<PodName, oneshot::Sender<()>>,
    complained_at: Time,
}

impl Daemon {
    async fn serve(mut self) -> anyhow::Result<()> {
        let (mut terminate, mut interrupt) = (
            signal(SignalKind::terminate())?,
            signal(SignalKind::interrupt())?,
        );
        loop {
            tokio::select! {
                _ = terminate.recv() => break,
                _ = interrupt.recv() => break,
                observations = self.observations.recv() => {
                    for observation in observations.context("the kernel thread has ended")? {
                        self.track(tracker::Input::Kernel(observation));
                    }
                }
                Ok(()) = self.runtime.changed() => self.runtime_changed(),
                Some(answer) = self.answers.join_next() => self.answered(answer?),
                Some(update) = next(&mut self.pods) => self.pods_changed(update),
                Some(update) = next(&mut self.node) => self.node_changed(update),
                Some(write) = self.writes.join_next() => {
                    let (pod, result) = write?;
                    self.write_finished(pod, result);
                }
                () = until(self.tracker.deadline()) => self.track(tracker::Input::Tick),
                () = until(self.publisher.deadline()) => self.publish(publish::Input::Tick),
            }
        }
        info!("stopping");
        self.hub.close();
        sleep(LAST_WORDS).await;
        // The next daemon finds whatever lands later by its receipt.
        let _ = timeout(LAST_WRITES, self.writes.join_all()).await;
        Ok(())
    }
}

async fn next<T>(updates: &mut Option<mpsc::Receiver<T>>) -> Option<T> {
    updates.as_mut()?.recv().await
}

async fn until(deadline: Option<Time>) {
    match deadline {
        Some(deadline) => sleep(deadline - Time::now()).await,
        None => pending().await,
    }
}
