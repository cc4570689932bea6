//! The two threads that may block on the kernel. One drains events and reads addresses. The other
//! does the link queries, which wait for the RTNL lock and must not delay an address.

use std::{
    io,
    net::IpAddr,
    os::fd::{AsFd, OwnedFd},
    sync::{Arc, mpsc},
    thread,
};

use observer_core::{Batch, Input, NetnsIds, SandboxId};
use rustix::event::{EventfdFlags, eventfd};

use super::{heartbeat::Heartbeat, lookup::Lookup, source::Source, translate::translate};
use crate::clock;

const KERNEL_THREAD: &str = "kernel";

enum SlowLookup {
    HostLink(SandboxId, Arc<str>, NetnsIds),
    Search(Vec<IpAddr>, Vec<Arc<str>>),
}

/// The queues need no bound, as the core has one question of each kind open per sandbox.
/// Sending cannot fail, as the threads last as long as the process.
pub struct Questions {
    reads: mpsc::Sender<(SandboxId, Arc<str>)>,
    wakeup: Arc<OwnedFd>,
    slow: mpsc::Sender<SlowLookup>,
}

impl Questions {
    pub fn read(&self, sandbox: SandboxId, netns_path: Arc<str>) {
        let _ = self.reads.send((sandbox, netns_path));
        // Most reads are requested on the kernel thread itself, which checks its queue before it
        // sleeps and so needs no wakeup.
        if thread::current().name() != Some(KERNEL_THREAD) {
            let _ = rustix::io::write(&self.wakeup, &1u64.to_ne_bytes());
        }
    }

    pub fn find_host_link(&self, sandbox: SandboxId, netns_path: Arc<str>, netns: NetnsIds) {
        let _ = self
            .slow
            .send(SlowLookup::HostLink(sandbox, netns_path, netns));
    }

    pub fn search(&self, ips: Vec<IpAddr>, except: Vec<Arc<str>>) {
        let _ = self.slow.send(SlowLookup::Search(ips, except));
    }
}

pub struct Threads {
    reads: mpsc::Receiver<(SandboxId, Arc<str>)>,
    wakeup: Arc<OwnedFd>,
    slow: mpsc::Receiver<SlowLookup>,
}

impl Threads {
    pub fn prepare() -> io::Result<(Self, Questions)> {
        let wakeup = Arc::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?);
        let ((ask_read, reads), (ask_slow, slow)) = (mpsc::channel(), mpsc::channel());
        let questions = Questions {
            reads: ask_read,
            wakeup: wakeup.clone(),
            slow: ask_slow,
        };
        Ok((
            Self {
                reads,
                wakeup,
                slow,
            },
            questions,
        ))
    }

    pub fn spawn(
        self,
        mut source: Source,
        heartbeat: Heartbeat,
        deliver: impl Fn(Input) + Clone + Send + 'static,
    ) -> io::Result<()> {
        let Self {
            reads,
            wakeup,
            slow,
        } = self;
        let (mut lookup, deliver_slow) =
            (Lookup::open(source.lookup.host.clone())?, deliver.clone());
        thread::Builder::new()
            .name("lookups".into())
            .spawn(move || {
                for question in slow {
                    deliver_slow(match question {
                        SlowLookup::HostLink(id, path, netns) => {
                            Input::HostLink(id, lookup.host_link(&path, netns))
                        }
                        SlowLookup::Search(ips, except) => {
                            Input::Found(lookup.search(&ips, &except))
                        }
                    });
                }
            })?;
        thread::Builder::new()
            .name(KERNEL_THREAD.into())
            .spawn(move || {
                loop {
                    heartbeat.beat(clock::now());
                    let read = reads.try_recv().ok().or_else(|| {
                        if source.wait(wakeup.as_fd()) {
                            let _ = rustix::io::read(&wakeup, &mut [0; 8]);
                        }
                        reads.try_recv().ok()
                    });
                    let batch = next_batch(&mut source, read);
                    if batch != Batch::default() {
                        deliver(Input::Kernel(batch));
                    }
                }
            })?;
        Ok(())
    }
}

fn next_batch(source: &mut Source, read: Option<(SandboxId, Arc<str>)>) -> Batch {
    let drained = source.drain(read);
    let events = drained
        .events
        .into_iter()
        .filter_map(|event| translate(event, &mut source.lookup));
    Batch {
        events: events.collect(),
        has_gaps: drained.has_gaps,
        has_backlog: drained.has_backlog,
        reading: drained.reading,
    }
}
