//! The thread that turns kernel events into observations.

use std::{
    io,
    os::fd::{AsFd, OwnedFd},
    sync::{Arc, mpsc},
};

use rustix::event::{EventfdFlags, eventfd};
use tokio::sync::mpsc::{Receiver, Sender, channel};

use super::{
    attribution::Attribution,
    host_interface::{self, Question},
    source::Source,
};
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
        host_interfaces: host_interface::spawn(sender.clone())?,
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
    host_interfaces: mpsc::SyncSender<Question>,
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
        let observations = std::mem::take(&mut self.attribution.observations);
        if observations.is_empty() {
            return Some(());
        }
        let addressed: Vec<_> = observations.iter().filter_map(addressed).cloned().collect();
        self.sender.blocking_send(observations).ok()?;
        // With a full queue, the sandbox's next read asks again.
        let ask = |question| self.host_interfaces.try_send(question).is_ok();
        for sandbox in addressed {
            self.attribution.ask_for_host_interface(sandbox, ask);
        }
        Some(())
    }
}

/// The sandbox that an observation shows an address of.
fn addressed(observation: &Observation) -> Option<&SandboxId> {
    match observation {
        Observation::Assigned { sandbox, .. } => Some(sandbox),
        Observation::Read { sandbox, ips, .. } if !ips.is_empty() => Some(sandbox),
        _ => None,
    }
}
