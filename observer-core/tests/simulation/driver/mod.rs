//! Plays the adapters around the core: the only place where its types meet the world's.

mod cluster;
mod engine;
mod gate;
mod kernel;
mod runtime;

use std::time::Duration;

use observer_core::{
    Awaited, Effect, Entry, Event, Family, GateOutcome, Input, Named, Node, Note, PodName, PodRef,
    Protection, Record, SandboxId, Settings, State, Tier, Time,
};

use crate::{
    agenda::{Agenda, secs},
    history::{self, Feature, Trouble},
    oracle::{Check, Oracle, Question, Said, Told},
    play::RESYNC_INTERVAL,
    world::{World, tell},
};

/// The node has been up for a while when a history begins.
const UPTIME: Duration = secs(1000);

pub struct Daemon {
    node: Node,
    deadline: Option<Duration>,
    agenda: Agenda<Step>,
    thread: kernel::Thread,
    connection: runtime::Connection,
    client: cluster::Client,
    sockets: gate::Sockets,
}

enum Step {
    /// With the question that it answers.
    Deliver(Input, Option<Question>),
    Kernel(kernel::Step),
    Runtime(runtime::Step),
    Cluster(cluster::Step),
    Gate(gate::Apply),
    ReadEngine(Vec<PodName>),
}

impl Daemon {
    pub fn start(world: &mut World) -> Self {
        let history = world.history;
        let mut targets = match (
            history.has(Feature::AutoTargets),
            history.has(Feature::CalicoKeys),
        ) {
            (true, _) => "auto",
            (false, true) => "status,calico",
            (false, false) => "status",
        }
        .to_owned();
        if history.has(Feature::AwsKey) {
            targets += ",aws";
        }
        if world.asks_for_own_keys() {
            targets += ",annotation";
        }
        if history.has(Feature::ObserveOnly) {
            targets = "none".into();
        }
        let (writes_per_second, write_burst) = if history.suffers(Trouble::TightWriteLimit) {
            (1, 1)
        } else {
            (50, 100)
        };
        let settings = Settings {
            tier: match history.tier {
                history::Tier::Probes => Tier::Fentry,
                history::Tier::ProbesWithNetlinkForIpv6 => Tier::Kprobe,
                history::Tier::NetlinkWithExecProbe | history::Tier::NoBpf => Tier::Netlink,
            },
            resync_interval: RESYNC_INTERVAL,
            targets: targets.parse().expect("these are targets"),
            primary_family: None,
            writes_after_set_up: history.has(Feature::WritesAfterSetUp),
            included_namespaces: Default::default(),
            excluded_namespaces: Default::default(),
            writes_per_second,
            write_burst,
            has_apiserver: true,
            expects_confinement: false,
            sends_events: true,
            gate: gate::settings(world),
        };
        let node = Node::new(settings, time(world.now));
        let mut daemon = Self {
            deadline: node.deadline().map(moment),
            node,
            agenda: Agenda::new(),
            thread: kernel::Thread::default(),
            connection: runtime::Connection::default(),
            client: cluster::Client::default(),
            sockets: gate::Sockets::default(),
        };
        daemon.connect_to_runtime(world);
        daemon.list_pods_soon(world);
        daemon
    }

    pub fn is_ready(&self) -> bool {
        self.node.health().ready
    }

    pub fn next_at(&self) -> Option<Duration> {
        self.agenda.next_at().into_iter().chain(self.deadline).min()
    }

    /// Lets each adapter notice what has changed at its end.
    pub fn look_around(&mut self, world: &mut World, oracle: &mut Oracle) {
        self.wake_kernel_thread(world);
        self.notice_runtime_restart(world);
        self.follow_apiserver(world, oracle);
        self.follow_plugins(world);
    }

    pub fn step(&mut self, world: &mut World, oracle: &mut Oracle) -> Check {
        if self.agenda.next_at() != self.next_at() {
            return self.deliver(world, oracle, Input::Tick);
        }
        match self.agenda.pop().expect("a step is due") {
            Step::Deliver(input, question) => {
                question.into_iter().for_each(|it| oracle.answered(it));
                return self.deliver(world, oracle, input);
            }
            Step::Kernel(step) => self.kernel_step(world, step),
            Step::Runtime(step) => self.runtime_step(world, step),
            Step::Cluster(step) => self.cluster_step(world, oracle, step),
            Step::Gate(apply) => self.apply(world, oracle, apply),
            Step::ReadEngine(pods) => self.read_engine(world, oracle, &pods),
        }
        Ok(())
    }

    fn deliver(&mut self, world: &mut World, oracle: &mut Oracle, input: Input) -> Check {
        let mut deleted = Vec::new();
        if let Input::Kernel(batch) = &input {
            deleted.extend(batch.events.iter().filter_map(|event| match event {
                Event::Del(id) => Some(index_of(id)),
                _ => None,
            }));
        }
        if let Input::GateCall(id, call) = &input {
            oracle.heard_call(world, id.0 as usize, moment(call.at));
        }
        if !matches!(input, Input::Tick | Input::Tried(..)) {
            tell!(world, "    in:  {}", describe(&input));
        }
        for effect in self.node.step(input, time(world.now)) {
            self.carry_out(world, oracle, effect)?;
        }
        self.deadline = self.node.deadline().map(moment);
        deleted
            .into_iter()
            .try_for_each(|sandbox| oracle.heard_del(sandbox))
    }

    fn carry_out(&mut self, world: &mut World, oracle: &mut Oracle, effect: Effect) -> Check {
        let question = match effect {
            Effect::Upsert(_, record) => {
                let (id, ips, state) = (&record.sandbox, record.ips, record.state);
                tell!(
                    world,
                    "THE SOCKET says {id} has {ips}, {state:?}, on {:?}",
                    record.host_interface
                );
                self.tell_dataplane(world, Some(told(&record)));
                return oracle.upserted(world, told(&record));
            }
            Effect::Remove(_, record) => {
                tell!(world, "THE SOCKET removes {}", record.sandbox);
                self.tell_dataplane(world, None);
                return oracle.removed(world, &told(&record));
            }
            Effect::Journal(entry) => {
                tell!(
                    world,
                    "    log: {} {}",
                    tidy(&entry.sandbox),
                    tidy(&entry.note)
                );
                if entry.note == Note::Erased {
                    let blames_rule = self.node.health().protection == Protection::Ineffective;
                    oracle.heard_erasure(blames_rule)?;
                }
                return report(world, oracle, entry);
            }
            Effect::Answer(id, outcome) => {
                let (sandbox, may_go_on) = (id.0 as usize, outcome.refusal().is_none());
                oracle.gate_answered(world, sandbox, may_go_on, outcome == GateOutcome::InForce)?;
                world.answer_plugin(sandbox, may_go_on);
                return Ok(());
            }
            Effect::ReadEngine(pods) => self.read_engine_soon(world, oracle, pods),
            Effect::FindPolicies {
                sandbox, identity, ..
            } => self.find_policies(
                world,
                oracle,
                sandbox,
                &identity.expect("its labels are few"),
            ),
            Effect::Warn(_) => return Ok(()),
            Effect::ExtendHold(id, by) => {
                oracle.hold_extended(world, id.0 as usize)?;
                world.extend_hold(id.0 as usize, by);
                return Ok(());
            }
            Effect::ReadService(peer) => {
                self.read_service(world, peer);
                return Ok(());
            }
            Effect::Dial(dial) => return self.dial(world, oracle, dial),
            Effect::FindApp { pod, sandbox } => self.find_app(world, pod, index_of(&sandbox)),
            Effect::Cancel(pod) => {
                tell!(world, "    out: cancel the write to {pod}");
                self.cancel(world, oracle, &pod);
                return Ok(());
            }
            Effect::Try(trial, _) => {
                self.try_protection(world, trial);
                return Ok(());
            }
            Effect::ReadVersion(pod) => {
                self.read_version(world, pod);
                return Ok(());
            }
            Effect::Write(write) => return self.write(world, oracle, &write),
            Effect::Read {
                sandbox,
                netns_path,
            } => {
                assert_eq!(netns_path, path_of(index_of(&sandbox)).into());
                self.read(index_of(&sandbox))
            }
            Effect::FindHostLink { sandbox, netns, .. } => {
                self.find_host_link(world, index_of(&sandbox), netns)
            }
            Effect::Search { ips, except } => self.search(world, ips, except),
            Effect::List(only) => self.list(world, only.as_ref().map(index_of)),
            Effect::Inspect { sandbox, detail } => self.inspect(world, index_of(&sandbox), detail),
        };
        tell!(world, "    out: {question:?}");
        oracle.asked(question)
    }
}

fn report(world: &mut World, oracle: &mut Oracle, entry: Entry) -> Check {
    use observer_core::Verdict::{Early, Late, Unknown};
    if let (Note::Waiting(awaited), Some(sandbox)) = (&entry.note, &entry.sandbox) {
        let is_for_engine = matches!(
            awaited,
            Awaited::Engine(_) | Awaited::Leftover(_) | Awaited::Policies
        );
        oracle.gate_waits(world.now, index_of(sandbox), is_for_engine);
    }
    let (Note::Judged(verdict), Some(sandbox)) = (entry.note, entry.sandbox) else {
        return Ok(());
    };
    let said = match verdict {
        Early => Said::Early,
        Late(cause) => Said::Late(cause.name()),
        Unknown(_) => Said::Unknown,
    };
    oracle.judged(world, index_of(&sandbox), said)
}

fn time(moment: Duration) -> Time {
    Time((UPTIME + moment).as_nanos() as i64)
}

fn moment(time: Time) -> Duration {
    Duration::from_nanos(time.0.max(0) as u64).saturating_sub(UPTIME)
}

fn id_of(sandbox: usize) -> SandboxId {
    format!("s{sandbox}").as_str().into()
}

/// The id in a copied receipt may be no sandbox of this node.
fn index_of(id: &SandboxId) -> usize {
    id.as_str()[1..].parse().unwrap_or(usize::MAX)
}

fn path_of(sandbox: usize) -> String {
    format!("/netns/{sandbox}")
}

fn name_of(world: &World, pod: usize) -> PodName {
    PodName::new("default", &world.pods[pod].name)
}

fn pod_of(world: &World, sandbox: usize) -> PodRef {
    let pod = world.sandboxes[sandbox].pod;
    PodRef {
        name: name_of(world, pod),
        uid: format!("u{pod}").into(),
    }
}

fn told(record: &Record) -> Told {
    Told {
        sandbox: index_of(&record.sandbox),
        pod_name: record.pod.name.name.to_string(),
        pod_uid: record.pod.uid.to_string(),
        ips: record.ips.iter().collect(),
        primary: match record.primary {
            Family::V4 => history::Family::V4,
            Family::V6 => history::Family::V6,
        },
        is_confirmed: record.state == State::Confirmed,
        has_labels: record.identity.is_some(),
        host_interface: record.host_interface.as_deref().map(str::to_owned),
    }
}

fn describe(input: &Input) -> String {
    let version = |pod: &observer_core::Pod| format!("{} v{}", pod.name.name, pod.resource_version);
    match input {
        Input::Pod(pod) => format!("Pod {}", version(pod)),
        Input::Pods(list) => format!(
            "Pods {:?}",
            list.pods.iter().map(|it| version(it)).collect::<Vec<_>>()
        ),
        Input::Listing(Some(lines)) => {
            let lines = lines.iter().map(|it| (it.sandbox.as_str(), it.ready));
            format!("Listing {:?}", lines.collect::<Vec<_>>())
        }
        _ => tidy(input),
    }
}

/// The `Debug` form, without the parts that are the same on every line.
fn tidy(value: &impl std::fmt::Debug) -> String {
    let noise = [
        "SandboxId",
        "PodName ",
        "PodRef ",
        "NetnsIds ",
        "Batch ",
        "namespace: \"default\", ",
        ", has_gaps: false",
        ", has_backlog: false",
        ", reading: None",
        "events: [], ",
        "host_network: false, ",
        "\"",
    ];
    (noise.iter()).fold(format!("{value:?}"), |text, it| text.replace(it, ""))
}
