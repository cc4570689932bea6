//! The apiserver's client: a watch that lags, and writes whose fate is not always told.

use std::{sync::Arc, time::Duration};

use observer_core::{Input, Installed, Outcome, Pod, PodName, Trial, Write};
use serde::Deserialize;

use super::{Daemon, Step::Cluster, Step::Deliver, name_of};
use crate::{
    agenda::{Dice, ms, secs},
    history::{Feature, Source, Trouble},
    oracle::{Check, Oracle, Question},
    world::{World, apiserver::Reply, pod_object::PodObject, tell},
};

#[derive(Default)]
pub struct Client {
    /// The start of the apiserver that is being watched.
    watches: Option<Duration>,
    delivers_at: Duration,
    in_flight: Vec<InFlight>,
}

struct InFlight {
    ticket: u64,
    pod: usize,
    /// Kubelet had not written the version that it was planned from.
    precedes_kubelet: bool,
}

pub enum Step {
    List,
    GiveUp { ticket: u64 },
    ReadVersion(PodName),
}

const NOON: &str = "2000-01-01T12:00:00Z";

impl Daemon {
    pub(super) fn list_pods_soon(&mut self, world: &mut World) {
        let at = world.now.max(world.outages.apiserver) + world.lag(Source::Watch);
        self.agenda.add(at, Cluster(Step::List));
    }

    pub(super) fn cluster_step(&mut self, world: &mut World, oracle: &mut Oracle, step: Step) {
        match step {
            Step::List if world.now < world.outages.apiserver => self.list_pods_soon(world),
            Step::List => {
                oracle.watch_began(world.now);
                self.client.watches = Some(world.outages.apiserver);
                let pods = world
                    .pods
                    .iter()
                    .filter_map(|pod| pod.object.as_ref().map(parse));
                let pods = Input::Pods(pods.collect());
                self.watch_tells(world, oracle, pods);
                self.watch_tells(world, oracle, Input::Apiserver(Ok(())));
                world.apiserver.has_node_news = true;
                let calico = world.history.has(Feature::CalicoKeys);
                let found_at = world.now + world.lag(Source::Watch);
                self.agenda.add(
                    found_at,
                    Deliver(Input::Installed(Installed { calico }), None),
                );
            }
            Step::ReadVersion(name) => {
                let pod = world
                    .pod_named(&name.name)
                    .filter(|_| world.outages.apiserver <= world.now);
                let version =
                    pod.and_then(|pod| Some(world.pods[pod].object.as_ref()?.version().to_owned()));
                let answered_at = world.now + world.lag(Source::Writes);
                self.agenda
                    .add(answered_at, Deliver(Input::Version(name, version), None));
            }
            Step::GiveUp { ticket } => self.finish(world, oracle, ticket, Outcome::Failed),
        }
    }

    pub(super) fn follow_apiserver(&mut self, world: &mut World, oracle: &mut Oracle) {
        let has_expired = !world.apiserver.changes.is_empty() && world.fails(Source::Watch);
        let is_broken = |start: &mut Duration| has_expired || *start != world.outages.apiserver;
        if self.client.watches.take_if(is_broken).is_some() {
            oracle.watch_broke();
            self.watch_tells(world, oracle, Input::Apiserver(Err("down".into())));
            self.list_pods_soon(world);
        }
        let follows_node = world.history.has(Feature::NodeIpsChange) && world.is_published();
        if std::mem::take(&mut world.apiserver.has_node_news)
            && follows_node
            && self.client.watches.is_some()
        {
            self.watch_tells(
                world,
                oracle,
                Input::NodeIps(world.host_ips().into_iter().collect()),
            );
        }
        for (pod, object) in std::mem::take(&mut world.apiserver.changes) {
            if self.client.watches.is_some() {
                let input = match object {
                    Some(object) => Input::Pod(parse(&object)),
                    None => Input::PodDeleted(name_of(world, pod)),
                };
                self.watch_tells(world, oracle, input);
            }
        }
        for (ticket, reply) in std::mem::take(&mut world.apiserver.replies) {
            let (outcome, stored) = match reply {
                Reply::Stored(object) => (Outcome::Written, Some(parse(&object))),
                Reply::TestFailed => (Outcome::Conflict, None),
                Reply::NotFound => (Outcome::Gone, None),
                Reply::Unavailable => (Outcome::Failed, None),
            };
            let stored = stored.filter(|_| !world.history.suffers(Trouble::LargePods));
            self.finish_with(world, oracle, ticket, outcome, stored);
        }
    }

    pub(super) fn read_version(&mut self, world: &mut World, pod: PodName) {
        self.agenda.add(
            world.now + world.lag(Source::Writes),
            Cluster(Step::ReadVersion(pod)),
        );
    }

    fn watch_tells(&mut self, world: &mut World, oracle: &mut Oracle, input: Input) {
        let at = (world.now + world.lag(Source::Watch)).max(self.client.delivers_at);
        self.client.delivers_at = at;
        oracle.watch_takes(world.now, at - world.now);
        self.agenda.add(at, Deliver(input, None));
    }

    pub(super) fn write(&mut self, world: &mut World, oracle: &mut Oracle, write: &Write) -> Check {
        let pod = write.pod.uid[1..]
            .parse()
            .expect("it is a UID of the world's");
        let (version, status) = (&write.pod.resource_version, &write.status);
        tell!(
            world,
            "    out: write to p{pod} from v{version}: {status:?} {:?} {:?}",
            write.annotations,
            write.claim
        );
        oracle.asked(question(world, pod))?;
        oracle.write_sent(world, pod, &write.json_patch(NOON))?;

        let mut takes = world.lag(Source::Writes);
        let mishap = world
            .fails(Source::Writes)
            .then(|| world.dice(Source::Writes).u32(..4));
        if mishap == Some(0) {
            takes += world.dice(Source::Writes).up_to(secs(20));
        }
        oracle.write_takes(world.now, pod, takes);
        let ticket = world.send_patch(&write.pod.name.name, write.json_patch(NOON), takes);
        self.client.in_flight.push(InFlight {
            ticket,
            pod,
            precedes_kubelet: write.pod.condition_count == 0,
        });
        let refusal = match mishap {
            None => return Ok(()),
            Some(0) => {
                let patience = world.dice(Source::Writes).up_to(secs(5));
                self.agenda
                    .add(world.now + patience, Cluster(Step::GiveUp { ticket }));
                return Ok(());
            }
            Some(1) => Outcome::Throttled {
                retry_after: secs(1),
                concerns_all: world.dice(Source::Writes).bool(),
            },
            Some(2) => Outcome::Denied,
            Some(_) => Outcome::Failed,
        };
        world.apiserver.aborted.push(ticket);
        self.finish(world, oracle, ticket, refusal);
        Ok(())
    }

    /// Where there is no rule, a slow answer looks like a webhook that hangs.
    pub(super) fn try_protection(&mut self, world: &mut World, trial: Trial) {
        let is_busy = world.now <= world.busy_until;
        let takes = world.lag(Source::Writes) * u32::from(is_busy);
        if takes > ms(500) {
            // One write to withdraw each claim, and one to reinstate it.
            world.pods.iter_mut().for_each(|pod| pod.changes += 2);
        }
        let is_installed = trial == Trial::Backstop || world.history.has(Feature::KeepRule);
        let has_passed = (world.outages.apiserver <= world.now).then_some(is_installed);
        let answer = Deliver(Input::Tried(trial, has_passed), None);
        self.agenda.add(world.now + takes, answer);
    }

    /// The request may have left already.
    pub(super) fn cancel(&mut self, world: &mut World, oracle: &mut Oracle, name: &PodName) {
        let mut in_flight = self.client.in_flight.iter();
        if let Some(&InFlight { ticket, .. }) = in_flight.find(|it| name_of(world, it.pod) == *name)
        {
            if world.dice(Source::Writes).bool() {
                world.apiserver.aborted.push(ticket);
            }
            self.finish(world, oracle, ticket, Outcome::Cancelled);
        }
    }

    fn finish(&mut self, world: &mut World, oracle: &mut Oracle, ticket: u64, outcome: Outcome) {
        self.finish_with(world, oracle, ticket, outcome, None);
    }

    fn finish_with(
        &mut self,
        world: &mut World,
        oracle: &mut Oracle,
        ticket: u64,
        outcome: Outcome,
        stored: Option<Arc<Pod>>,
    ) {
        let Some(place) = self
            .client
            .in_flight
            .iter()
            .position(|it| it.ticket == ticket)
        else {
            return;
        };
        let InFlight {
            pod,
            precedes_kubelet,
            ..
        } = self.client.in_flight.remove(place);
        if precedes_kubelet && outcome == Outcome::Conflict {
            oracle.crossed_kubelets_first_write(pod);
        }
        if !matches!(
            outcome,
            Outcome::Written | Outcome::Conflict | Outcome::Gone
        ) {
            oracle.write_failed(world.now, pod);
        }
        let answer = Deliver(
            Input::Written(name_of(world, pod), outcome, stored),
            Some(question(world, pod)),
        );
        let takes = world.lag(Source::Writes);
        oracle.write_takes(world.now, pod, takes);
        self.agenda.add(world.now + takes, answer);
    }
}

/// A write's answer names the pod, so pods that share a name share the question.
fn question(world: &World, pod: usize) -> Question {
    let first = world
        .pods
        .iter()
        .position(|it| it.name == world.pods[pod].name);
    Question::Write(first.unwrap_or(pod))
}

fn parse(object: &PodObject) -> Arc<Pod> {
    Arc::new(Pod::deserialize(&*object.0).expect("the apiserver's pods are valid"))
}
