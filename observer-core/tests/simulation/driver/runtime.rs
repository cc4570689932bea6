//! The connection to the runtime. Each request and each answer takes its own time.

use std::time::Duration;

use observer_core::{
    ContainerTimes, Detail, FirstContainer, Input, Inspected, Listed, PodName, Report,
};

use super::{Daemon, Step::Deliver, Step::Runtime, id_of, path_of, pod_of, time};
use crate::{
    history::{Source, Tier, Trouble},
    oracle::Question,
    world::World,
};

#[derive(Default)]
pub struct Connection {
    /// The start of the runtime at its other end.
    to: Option<Duration>,
}

pub enum Step {
    Connect,
    /// With the runtime that it was sent to.
    List(Option<usize>, Option<Duration>),
    Inspect(usize, Detail, Option<Duration>),
    FindApp(PodName, usize),
}

impl Daemon {
    pub(super) fn connect_to_runtime(&mut self, world: &mut World) {
        let at = world.now.max(world.outages.runtime) + world.lag(Source::Runtime);
        self.agenda.add(at, Runtime(Step::Connect));
    }

    pub(super) fn notice_runtime_restart(&mut self, world: &mut World) {
        if self
            .connection
            .to
            .take_if(|to| *to != world.outages.runtime)
            .is_some()
        {
            let noticed_at = (world.now + world.lag(Source::Runtime)).min(world.outages.runtime);
            self.agenda
                .add(noticed_at, Deliver(Input::Runtime(None), None));
            self.connect_to_runtime(world);
        }
    }

    pub(super) fn list(&mut self, world: &mut World, only: Option<usize>) -> Question {
        let step = Runtime(Step::List(only, self.connection.to));
        self.agenda
            .add(world.now + world.lag(Source::Runtime), step);
        Question::List
    }

    pub(super) fn inspect(
        &mut self,
        world: &mut World,
        sandbox: usize,
        detail: Detail,
    ) -> Question {
        let step = Runtime(Step::Inspect(sandbox, detail, self.connection.to));
        self.agenda
            .add(world.now + world.lag(Source::Runtime), step);
        Question::Inspect(sandbox)
    }

    pub(super) fn find_app(&mut self, world: &mut World, pod: PodName, sandbox: usize) -> Question {
        let step = Runtime(Step::FindApp(pod, sandbox));
        self.agenda
            .add(world.now + world.lag(Source::Runtime), step);
        Question::App(sandbox)
    }

    pub(super) fn runtime_step(&mut self, world: &mut World, step: Step) {
        let mut answers = |to| to == Some(world.outages.runtime) && !world.fails(Source::Runtime);
        let (input, question) = match step {
            Step::Connect => return self.connect(world),
            Step::List(only, to) => {
                let lines = answers(to).then(|| listing(world, only));
                (Input::Listing(lines), Question::List)
            }
            Step::FindApp(pod, sandbox) => {
                let first = answers(self.connection.to).then(|| first_container(world, sandbox));
                (
                    Input::App(pod, id_of(sandbox), first),
                    Question::App(sandbox),
                )
            }
            Step::Inspect(sandbox, detail, to) => {
                let answer = if answers(to) {
                    inspection(world, sandbox, detail)
                } else {
                    Inspected::Failed
                };
                (
                    Input::Inspection(id_of(sandbox), answer),
                    Question::Inspect(sandbox),
                )
            }
        };
        self.agenda.add(
            world.now + world.lag(Source::Runtime),
            Deliver(input, Some(question)),
        );
    }

    fn connect(&mut self, world: &mut World) {
        if world.now < world.outages.runtime {
            return self.connect_to_runtime(world);
        }
        self.connection.to = Some(world.outages.runtime);
        if let Some(probes) = &mut world.kernel.probes {
            probes.believed_runtime = self.connection.to;
        }
        let connection = observer_core::Connection {
            description: "runtime".into(),
            early_identity: world.history.tier != Tier::NoBpf,
        };
        self.agenda
            .add(world.now, Deliver(Input::Runtime(Some(connection)), None));
    }
}

fn listing(world: &World, only: Option<usize>) -> Vec<Listed> {
    (world.sandboxes.iter().enumerate())
        .filter(|&(sandbox, it)| it.is_listed && only.is_none_or(|only| only == sandbox))
        .map(|(sandbox, it)| Listed {
            sandbox: id_of(sandbox),
            pod: pod_of(world, sandbox),
            ready: it.is_ready,
            created_at: time(it.created_at),
            attempt: it.attempt,
        })
        .rev()
        .collect()
}

fn inspection(world: &World, sandbox: usize, detail: Detail) -> Inspected {
    let Some(it) = world.sandboxes.get(sandbox).filter(|it| it.is_listed) else {
        return Inspected::NotFound;
    };
    Inspected::Report(Report {
        host_network: it.netns.is_none(),
        ips: world.reported_ips(sandbox).iter().copied().collect(),
        netns_path: it
            .netns
            .filter(|_| detail != Detail::Ips)
            .map(|_| path_of(sandbox).into()),
    })
}

fn first_container(world: &World, sandbox: usize) -> FirstContainer {
    let it = &world.sandboxes[sandbox];
    let Some(created_at) = it.container_created_at.filter(|_| it.is_listed) else {
        return FirstContainer::Absent;
    };
    let Some(started_at) = it.app_started_at else {
        return FirstContainer::Created;
    };
    let step = world.history.troubles.iter().find_map(|it| match *it {
        Trouble::ClockIsSet { at, by_millis } if at <= world.now => Some((at, by_millis)),
        _ => None,
    });
    // A time from before the step is off by as much as the clock was.
    let converted = |stamp| match step {
        Some((at, by_millis)) if stamp < at => {
            observer_core::Time(time(stamp).0 - by_millis * 1_000_000)
        }
        _ => time(stamp),
    };
    let daemon_started_at = world.daemons_started_at.last().copied();
    FirstContainer::Started(ContainerTimes {
        created_at: converted(created_at),
        started_at: converted(started_at),
        clock_set_at: (step.filter(|&(at, _)| Some(at) >= daemon_started_at))
            .map(|(at, _)| time(at)),
    })
}
