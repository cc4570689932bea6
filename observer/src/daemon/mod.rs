//! The only wiring. Each adapter hands its news to [`Daemon::step`], which runs the core and starts
//! what it asks for. Nothing in there waits for an answer.

mod chain;
mod events;
mod gate;
mod own_node;
mod peers;
mod process;
mod report;
mod start;

use std::{
    collections::HashMap,
    net::SocketAddr,
    path::PathBuf,
    sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc},
    time::Duration,
};

use jiff::Timestamp;
use observer_core::{
    Effect, Health, Identity, Input, Inspected, Node, Outcome, Part, PodName, SandboxId, Time,
    Trial, Write,
};
use tokio::{
    runtime::Handle,
    sync::{oneshot, watch},
    time::{sleep, timeout},
};
use tonic::Status;

use self::report::Reporter;
pub use self::start::run;
use crate::{
    clock,
    clock_steps::ClockSteps,
    cluster::Api,
    feed::{Core, Hub},
    gate::{Calls, engines::EngineSearch},
    host::Host,
    kernel,
    runtime::{Method, Runtime, Search},
};

pub struct Settings {
    pub node_name: String,
    pub runtime: Search,
    /// `None` runs without an apiserver.
    pub cluster: Option<kube::Config>,
    pub socket: PathBuf,
    pub socket_group: Option<u32>,
    pub max_subscribers: u32,
    pub listen: Option<SocketAddr>,
    pub kernel: kernel::Options,
    /// Its tier is replaced by the one that attaches.
    pub core: observer_core::Settings,
    pub follow_node: bool,
    /// `--write-after auto`: the CNI chain decides `core.writes_after_set_up`.
    pub finds_write_after: bool,
    pub gate_socket: PathBuf,
    /// Its namespace and name.
    pub gate_config_map: Option<(String, String)>,
    /// `None` means never.
    pub gate_orphan_timeout: Option<Duration>,
    pub startup_taint: Option<String>,
    pub nice: i32,
}

struct Daemon {
    /// A lock rather than a queue, so that an address reaches the socket on the thread that saw it.
    state: Mutex<State>,
    health: watch::Sender<Health>,
    deadline: watch::Sender<Option<Time>>,
    hub: Arc<Hub>,
    reporter: Reporter,
    host: Arc<Host>,
    kernel: kernel::Questions,
    runtime: watch::Receiver<Option<Runtime>>,
    clock_steps: ClockSteps,
    api: Option<Api>,
    node_name: String,
    gate_calls: Arc<Calls>,
    /// It needs no bound, since the core has one such question open at a time.
    engine_questions: mpsc::Sender<Vec<PodName>>,
    engine_search: EngineSearch,
    events: tokio::sync::mpsc::Sender<events::Queued>,
    tasks: Handle,
}

struct State {
    node: Node,
    /// One for each write in flight. Taking the sender cancels it.
    writes: HashMap<PodName, Option<oneshot::Sender<()>>>,
}

impl Daemon {
    /// Effects are started under the lock, so that the socket hears them in the core's order.
    fn step(self: &Arc<Self>, input: Input) {
        let mut state = self.lock();
        if let Input::Written(pod, ..) = &input {
            state.writes.remove(pod);
        }
        let mut entries = Vec::new();
        for effect in state.node.step(input, clock::now()) {
            match effect {
                Effect::Upsert(sequence, record) => self.hub.upsert(sequence, &record),
                Effect::Remove(sequence, record) => self.hub.remove(sequence, &record.sandbox),
                Effect::Read {
                    sandbox,
                    netns_path,
                } => self.kernel.read(sandbox, netns_path),
                Effect::FindHostLink {
                    sandbox,
                    netns_path,
                    netns,
                } => {
                    self.kernel.find_host_link(sandbox, netns_path, netns);
                }
                Effect::Search { ips, except } => self.kernel.search(ips, except),
                Effect::List(only) => {
                    // A step that is noticed late would spoil the verdict on a pod that came after it.
                    self.clock_steps.check();
                    self.ask(
                        Method::List,
                        |runtime| async move { runtime.list(only.as_ref()).await },
                        Input::Listing,
                    );
                }
                Effect::Inspect { sandbox, detail } => {
                    let id = sandbox.clone();
                    self.ask(
                        Method::Status,
                        move |runtime| async move { runtime.inspect(&id, detail).await },
                        |answer| Input::Inspection(sandbox, answer.unwrap_or(Inspected::Failed)),
                    );
                }
                Effect::FindApp { pod, sandbox } => {
                    let (daemon, id) = (self.clone(), sandbox.clone());
                    self.ask(
                        Method::Containers,
                        move |runtime| async move {
                            runtime.first_container(&id, &daemon.clock_steps).await
                        },
                        |first| Input::App(pod, sandbox, first),
                    );
                }
                Effect::Answer(call, outcome) => self.gate_calls.answer(call, &outcome),
                Effect::ExtendHold(call, by) => self.gate_calls.extend(call, by),
                Effect::ReadService(peer) => self.read_service(peer),
                Effect::Dial(dial) => self.dial(dial),
                Effect::ReadEngine(pods) => drop(self.engine_questions.send(pods)),
                Effect::FindPolicies {
                    sandbox,
                    pod,
                    identity,
                } => self.find_policies(sandbox, pod, identity),
                Effect::Try(trial, pod) => self.try_protection(trial, pod),
                Effect::ReadVersion(pod) => self.read_version(pod),
                Effect::Warn(warning) => self.queue_event(warning, Timestamp::now()),
                Effect::Write(write) => self.send(write, &mut state),
                Effect::Cancel(pod) => drop(state.writes.get_mut(&pod).map(Option::take)),
                Effect::Journal(entry) => entries.push(entry),
            }
        }
        set(&self.health, state.node.health());
        set(&self.deadline, state.node.deadline());
        drop(state);
        entries.iter().for_each(|entry| self.reporter.report(entry));
    }

    fn report(self: &Arc<Self>, part: Part, problem: Option<String>) {
        if problem.is_some() || self.health.borrow().problems.contains_key(&part) {
            self.step(Input::Problem(part, problem.map(Into::into)));
        }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `answered` gets `None` if the runtime gives no answer.
    fn ask<T, F>(
        self: &Arc<Self>,
        method: Method,
        question: impl FnOnce(Runtime) -> F,
        answered: impl FnOnce(Option<T>) -> Input + Send + 'static,
    ) where
        F: Future<Output = Result<T, Status>> + Send + 'static,
    {
        let (daemon, call) = (self.clone(), self.runtime.borrow().clone().map(question));
        self.tasks.spawn(async move {
            let Some(call) = call else {
                return daemon.step(answered(None));
            };
            let answer = daemon.reporter.runtime_request(method, call.await);
            // Only a failed list is the runtime's problem. The other requests can fail through one sandbox's shim.
            if method == Method::List {
                let describe =
                    |status: &Status| format!("the runtime does not answer: {}", status.message());
                daemon.report(Part::Runtime, answer.as_ref().err().map(describe));
            }
            let answer = answer.ok();
            daemon.step(answered(answer));
        });
    }

    fn send(self: &Arc<Self>, write: Write, state: &mut State) {
        // Writes are only planned for pods, and those come from the apiserver.
        let Some(api) = self.api.clone() else { return };
        let (keep, cancelled) = oneshot::channel();
        state.writes.insert(write.pod.name.clone(), Some(keep));
        let daemon = self.clone();
        self.tasks.spawn(async move {
            let pod = write.pod.name.clone();
            let patch = write.json_patch(&format!("{:.0}", Timestamp::now()));
            let (outcome, stored) = tokio::select! {
                biased;
                _ = cancelled => (Outcome::Cancelled, None),
                result = api.patch_status(&pod, &patch) => match result {
                    Ok(stored) => {
                        daemon.report(Part::Writes, None);
                        (Outcome::Written, stored)
                    }
                    Err(error) => {
                        if error.outcome() == Outcome::Denied {
                            daemon.report(Part::Writes, Some(format!("the last write, to {pod}, was denied: {error}")));
                        }
                        (daemon.reporter.write_failed(&pod, &error), None)
                    }
                },
            };
            daemon.step(Input::Written(pod, outcome, stored));
        });
    }

    fn read_version(self: &Arc<Self>, pod: PodName) {
        let (daemon, Some(api)) = (self.clone(), self.api.clone()) else {
            return;
        };
        self.tasks.spawn(async move {
            // The pod watch reports an apiserver that is down.
            let version = api.pod_version(&pod).await.ok();
            daemon.step(Input::Version(pod, version));
        });
    }

    fn try_protection(self: &Arc<Self>, trial: Trial, pod: PodName) {
        let (daemon, Some(api)) = (self.clone(), self.api.clone()) else {
            return;
        };
        self.tasks.spawn(async move {
            let result = api.try_protection(trial, &pod).await;
            daemon.step(Input::Tried(trial, daemon.reporter.tried(trial, result)));
        });
    }

    fn find_policies(
        self: &Arc<Self>,
        sandbox: SandboxId,
        pod: PodName,
        identity: Option<Arc<Identity>>,
    ) {
        let (daemon, Some(api)) = (self.clone(), self.api.clone()) else {
            return;
        };
        self.tasks.spawn(async move {
            let found = api.policies_of(&pod, identity).await;
            let error = found
                .as_ref()
                .err()
                .filter(|it| it.outcome() != Outcome::Gone);
            let describe = |error| {
                format!("cannot list NetworkPolicies, so no pod is seen to be policed: {error}")
            };
            daemon.report(Part::Policies, error.map(describe));
            daemon.step(Input::Policies(sandbox, found.ok()));
        });
    }

    async fn keep_time(self: Arc<Self>) {
        let mut deadline = self.deadline.subscribe();
        loop {
            let due = *deadline.borrow_and_update();
            let pause = due.map_or(Duration::MAX, |due| due - clock::now());
            if timeout(pause, deadline.changed()).await.is_err() {
                self.step(Input::Tick);
            }
        }
    }

    async fn finish_writes(&self) {
        while !self.lock().writes.is_empty() {
            sleep(Duration::from_millis(5)).await;
        }
    }
}

impl Core for Daemon {
    fn deliver(self: Arc<Self>, input: Input) {
        self.step(input);
    }

    fn inspect(&self, look: &mut dyn FnMut(&Node)) {
        look(&self.lock().node);
    }

    fn engine_search(&self) -> Option<EngineSearch> {
        Some(self.engine_search.clone())
    }
}

fn set<T: PartialEq>(current: &watch::Sender<T>, value: T) {
    current.send_if_modified(|current| std::mem::replace(current, value) != *current);
}
