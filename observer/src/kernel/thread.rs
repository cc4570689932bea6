//! The thread that turns kernel events into observations.

use std::{
    io,
    os::fd::{AsFd, OwnedFd},
    sync::{Arc, mpsc},
};

use rustix::event::{EventfdFlags, eventfd};
use tokio::sync::mpsc::{Receiver, Sender, channel};

use super::{attribution::Attribution, source::Source};
use crate::model::{Observation, SandboxId, Time};

/// When the daemon falls this far behind the thread waits, and the ring, which counts its drops, fills.
const OBSERVATIONS: usize = 256;
const COMMANDS: usize = 4096;

pub enum Command {
    /// The runtime's PID, while it is known.
    Believe(Option<u32>),
    Check {
        sandbox: SandboxId,
        netns_path: Arc<str>,
        settled: bool,
    },
    Forget(SandboxId),
}

/// Dropping it ends the thread.
pub struct Commands {
    queue: mpsc::SyncSender<Command>,
    bell: Arc<OwnedFd>,
}

impl Commands {
    /// Returns false if the queue was full.
    pub fn send(&self, command: Command) -> bool {
        self.queue.try_send(command).is_ok()
            && rustix::io::write(&self.bell, &1u64.to_ne_bytes()).is_ok()
    }
}

pub fn spawn(source: Source) -> io::Result<(Commands, Receiver<Vec<Observation>>)> {
    let bell = Arc::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?);
    let (queue, commands) = mpsc::sync_channel(COMMANDS);
    let (sender, observations) = channel(OBSERVATIONS);
    let mut thread = Thread {
        attribution: Attribution::new(source),
        commands,
        bell: bell.clone(),
        sender,
    };
    std::thread::Builder::new()
        .name("kernel".into())
        .spawn(move || while thread.turn().is_some() {})?;
    Ok((Commands { queue, bell }, observations))
}

struct Thread {
    attribution: Attribution<Source>,
    commands: mpsc::Receiver<Command>,
    bell: Arc<OwnedFd>,
    sender: Sender<Vec<Observation>>,
}

impl Thread {
    /// `None` once the daemon has gone.
    fn turn(&mut self) -> Option<()> {
        if !self.attribution.work() {
            self.attribution.source.wait(self.bell.as_fd());
            self.attribution.idle_at = Time::now();
            self.attribution.work();
        }
        self.send()?;

        // Nothing to read only means that nobody rang.
        let _ = rustix::io::read(&self.bell, &mut [0; 8]);
        loop {
            match self.commands.try_recv() {
                Ok(command) => self.obey(command),
                Err(mpsc::TryRecvError::Empty) => break,
                Err(mpsc::TryRecvError::Disconnected) => return None,
            }
        }
        if let Some(loss) = self.attribution.source.tend() {
            self.attribution.apply(loss);
        }
        self.send()
    }

    fn obey(&mut self, command: Command) {
        let attribution = &mut self.attribution;
        match command {
            Command::Believe(runtime) => {
                attribution.sees_calls = attribution.source.believe(runtime)
            }
            Command::Check {
                sandbox,
                netns_path,
                settled,
            } => attribution.check(&sandbox, netns_path, settled),
            Command::Forget(sandbox) => attribution.forget(&sandbox),
        }
    }

    fn send(&mut self) -> Option<()> {
        while !self.attribution.observations.is_empty() {
            let observations = std::mem::take(&mut self.attribution.observations);
            let addressed: Vec<_> = (observations.iter())
                .filter_map(|observation| match observation {
                    Observation::Assigned { sandbox, .. } => Some(sandbox.clone()),
                    Observation::Read { sandbox, ips, .. } if !ips.is_empty() => {
                        Some(sandbox.clone())
                    }
                    _ => None,
                })
                .collect();
            self.sender.blocking_send(observations).ok()?;
            for sandbox in &addressed {
                self.attribution.find_host_interface(sandbox);
            }
        }
        Some(())
    }
}
