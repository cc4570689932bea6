//! The kernel thread. It runs the daemon's own `Drain`, and may stall before each of its stages.

use std::{collections::VecDeque, net::IpAddr, sync::Arc, time::Duration};

use observer_core::{
    AddressChange, AddressEvent, Batch, CniAdd, Contents, Event, HostLink, Input, LinkChange, Loss,
    Netns, NetnsIds, Reading,
    drain::{self, Drain, Drained},
};

use super::{Daemon, Step::Deliver, Step::Kernel, id_of, index_of, path_of, pod_of, time};
use crate::{
    agenda::Dice,
    history::Source,
    oracle::Question,
    world::{
        World,
        kernel::{Change, Number, Probes, Signal},
    },
};

#[derive(Default)]
pub struct Thread {
    is_busy: bool,
    /// When it will next look whether netlink has something.
    wakes_at: Duration,
    unread: VecDeque<usize>,
    drain: Drain<Timed>,
    delivers_at: Duration,
}

type Timed = (Duration, Signal);

struct Sources<'a, 'w> {
    world: &'a mut World<'w>,
    unread: &'a mut VecDeque<usize>,
}

impl drain::KernelSources for Sources<'_, '_> {
    type Event = Timed;

    fn read_netns(&mut self) -> Option<Reading> {
        Some(read(self.world, self.unread.pop_front()?))
    }

    fn drain_netlink(&mut self) -> (Vec<Timed>, bool) {
        let (now, netlink) = (self.world.now, &mut probes(self.world).netlink);
        let mut signals = Vec::new();
        while let Some((_, signal)) = netlink.pop_front_if(|(at, _)| *at <= now) {
            signals.push((now, signal));
        }
        (signals, !netlink.is_empty())
    }

    fn drain_ring(&mut self) -> Vec<Timed> {
        std::mem::take(&mut probes(self.world).ring)
    }

    fn count_losses(&mut self) -> Vec<Timed> {
        let drops = std::mem::take(&mut probes(self.world).ring_drops);
        Vec::from_iter((drops > 0).then_some((self.world.now, Signal::RingOverflow(drops))))
    }
}

pub enum Step {
    Wake,
    Drain,
    Resolve(Drained<Timed>),
    FindHostLink(usize, NetnsIds),
    Search(Vec<IpAddr>, Vec<Arc<str>>),
}

impl Daemon {
    pub(super) fn read(&mut self, sandbox: usize) -> Question {
        self.thread.unread.push_back(sandbox);
        Question::Read(sandbox)
    }

    pub(super) fn find_host_link(
        &mut self,
        world: &mut World,
        sandbox: usize,
        netns: NetnsIds,
    ) -> Question {
        self.after_stall(world, Kernel(Step::FindHostLink(sandbox, netns)));
        Question::HostLink(sandbox)
    }

    pub(super) fn search(
        &mut self,
        world: &mut World,
        ips: Vec<IpAddr>,
        except: Vec<Arc<str>>,
    ) -> Question {
        self.after_stall(world, Kernel(Step::Search(ips, except)));
        Question::Search
    }

    fn after_stall(&mut self, world: &mut World, step: super::Step) {
        self.agenda
            .add(world.now + world.lag(Source::KernelThread), step);
    }

    pub(super) fn wake_kernel_thread(&mut self, world: &mut World) {
        if self.thread.is_busy {
            return;
        }
        let now = world.now;
        let probes = probes(world);
        let heard_at = probes.netlink.front().map(|&(at, _)| at);
        let has_work = !probes.ring.is_empty()
            || probes.ring_drops > 0
            || !self.thread.unread.is_empty()
            || self.thread.drain.has_open_gap();
        if has_work || heard_at.is_some_and(|at| at <= now) {
            self.thread.is_busy = true;
            self.after_stall(world, Kernel(Step::Drain));
        } else if let Some(at) = heard_at.filter(|&at| at != self.thread.wakes_at) {
            self.thread.wakes_at = at;
            self.agenda.add(at, Kernel(Step::Wake));
        }
    }

    pub(super) fn kernel_step(&mut self, world: &mut World, step: Step) {
        let next = match step {
            Step::Wake => return,
            Step::Drain => {
                let unread = &mut self.thread.unread;
                let drained = self.thread.drain.advance(&mut Sources { world, unread });
                Kernel(drained.map_or(Step::Drain, Step::Resolve))
            }
            Step::Resolve(drained) => return self.send_batch(world, drained),
            Step::FindHostLink(sandbox, ids) => {
                let netns = world
                    .netns_at_path(sandbox)
                    .map(|it| &world.kernel.namespaces[it]);
                let veth = netns
                    .filter(|it| it.inode == ids.inode)
                    .and_then(|it| it.veth.clone());
                let link = veth.map(|(index, name)| HostLink {
                    index,
                    name: name.into(),
                });
                Deliver(
                    Input::HostLink(id_of(sandbox), link),
                    Some(Question::HostLink(sandbox)),
                )
            }
            Step::Search(ips, except) => {
                let skipped: Vec<_> = (0..world.sandboxes.len())
                    .filter(|&sandbox| except.contains(&path_of(sandbox).into()))
                    .filter_map(|sandbox| world.netns_at_path(sandbox))
                    .collect();
                let mut found = Vec::new();
                let namespaces = world.kernel.namespaces.iter().enumerate();
                for (_, netns) in namespaces.filter(|(n, it)| it.is_alive && !skipped.contains(n)) {
                    let usable = netns.addresses.iter().filter(|it| !it.failed_dad);
                    let held = usable.map(|it| it.ip).filter(|ip| ips.contains(ip));
                    found.extend(held.filter_map(|ip| Some((netns.nsid?, ip))));
                }
                Deliver(Input::Found(found), Some(Question::Search))
            }
        };
        self.after_stall(world, next);
    }

    fn send_batch(&mut self, world: &mut World, drained: Drained<Timed>) {
        let now = world.now;
        let events = drained
            .events
            .into_iter()
            .map(|(at, signal)| event(world, at, signal));
        let question = drained
            .reading
            .as_ref()
            .map(|it| Question::Read(index_of(&it.sandbox)));
        let batch = Batch {
            events: events.collect(),
            has_gaps: drained.has_gaps,
            has_backlog: drained.has_backlog,
            reading: drained.reading,
        };
        self.thread.is_busy = false;
        self.thread.delivers_at = (now + world.lag(Source::Ring)).max(self.thread.delivers_at);
        self.agenda.add(
            self.thread.delivers_at,
            Deliver(Input::Kernel(batch), question),
        );
    }
}

fn probes<'a>(world: &'a mut World) -> &'a mut Probes {
    world.kernel.probes.as_mut().expect("a daemon is running")
}

fn resolve(world: &mut World, sandbox: usize) -> Option<NetnsIds> {
    let netns = world.netns_at_path(sandbox)?;
    Some(NetnsIds {
        inode: world.kernel.namespaces[netns].inode,
        nsid: world.kernel.nsid(netns),
    })
}

fn read(world: &mut World, sandbox: usize) -> Reading {
    let contents = if world.fails(Source::KernelThread) {
        Contents::Unreadable
    } else if let Some(netns) = resolve(world, sandbox) {
        let is_reversed = world.dice(Source::KernelThread).one_in(2);
        let inside = world.netns_of(sandbox).expect("it was resolved");
        let with = |failed_dad| {
            let addresses = inside.addresses.iter().filter(|_| inside.link_is_eth0);
            let ips = addresses
                .filter(|it| it.failed_dad == failed_dad)
                .map(|it| it.ip);
            let (mut ips, mut ipv6): (Vec<_>, Vec<_>) = ips.partition(IpAddr::is_ipv4);
            if is_reversed {
                ipv6.reverse();
            }
            ips.extend(ipv6);
            ips
        };
        Contents::Addresses {
            netns,
            usable: with(false),
            failed_dad: with(true),
        }
    } else {
        Contents::NoNetns
    };
    Reading {
        sandbox: id_of(sandbox),
        at: time(world.now),
        contents,
    }
}

fn event(world: &mut World, at: Duration, signal: Signal) -> Event {
    let at = time(at);
    let netns = |number| match number {
        Number::Inode(inode) => Netns::Inode(inode),
        Number::Nsid(nsid) => Netns::Nsid(nsid),
    };
    match signal {
        Signal::CniAdd { sandbox } => Event::Add(CniAdd {
            sandbox: id_of(sandbox),
            pod: pod_of(world, sandbox),
            netns_path: path_of(sandbox).into(),
            netns: resolve(world, sandbox),
            at,
        }),
        Signal::CniDel { sandbox } => Event::Del(id_of(sandbox)),
        Signal::Exec { inode } => Event::Exec { inode, at },
        Signal::Created { inode } => Event::NetnsGone(Netns::Inode(inode)),
        Signal::Gone(number) => Event::NetnsGone(netns(number)),
        Signal::Address(number, change, ip) => Event::Address(AddressEvent {
            netns: netns(number),
            change: match change {
                Change::Added => AddressChange::Added,
                Change::Removed => AddressChange::Removed,
                Change::PassedDad => AddressChange::DadCompleted,
                Change::FailedDad => AddressChange::DadFailed,
            },
            ip,
            at,
        }),
        Signal::HostLink { index, name, peer } => Event::HostLink(LinkChange {
            index,
            name: name.map(Into::into),
            peer_nsid: peer,
        }),
        Signal::RingOverflow(count) => Event::Lost {
            stage: Loss::Ring,
            count,
        },
        Signal::NetlinkOverflow => Event::Lost {
            stage: Loss::Netlink,
            count: 1,
        },
    }
}
