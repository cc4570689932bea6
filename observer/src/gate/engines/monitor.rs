//! Answers the core's questions about the engine that the gate waits for, and looks for signs that
//! it is at work.

use std::{
    io,
    sync::mpsc::{Receiver, RecvTimeoutError},
    thread,
    time::{Duration, Instant},
};

use observer_core::{Engine, Family, Ips, Named, PodName, Policed};

use super::{EngineSearch, dataplane, processes};

/// A problem is reported once two checks in a row have found it, so that a restart is none.
const BETWEEN_CHECKS: Duration = Duration::from_secs(10);

pub struct Monitor {
    search: EngineSearch,
    engine: Engine,
    /// A program can be renamed, so a missing process proves nothing while there are other signs.
    has_seen_process: bool,
    has_seen_evidence: bool,
}

impl Monitor {
    pub fn new(search: EngineSearch, engine: Engine) -> Self {
        Self {
            search,
            engine,
            has_seen_process: false,
            has_seen_evidence: false,
        }
    }

    /// Says what keeps the engine from vouching for pods, and what to do. `sample` is a
    /// pod's IPs, which tell the families in use.
    pub fn check(&mut self, sample: Ips) -> Result<(), String> {
        let (engine, dataplane) = (self.engine, dataplane(self.engine));
        let traces = dataplane
            .find(&self.search.host)
            .map_err(|it| self.unreadable(it))?;
        let Some(traces) = traces else {
            let cure = match self.search.run() {
                Some(other) => format!("it has {other}, so set gate.engine={}", other.name()),
                None => "start it there, or correct gate.engine".into(),
            };
            return Err(format!("this node has no trace of {engine}; {cure}"));
        };
        self.search.note(engine, &traces);
        if let Some(obstacle) = traces.obstacle {
            return Err(format!("{engine} cannot vouch for pods: {obstacle}"));
        }
        if let Some(family) = traces.unpoliced.filter(|&it| sample.get(it).is_some()) {
            let family = match family {
                Family::V4 => "IPv4",
                Family::V6 => "IPv6",
            };
            return Err(format!(
                "{engine} polices no {family} on this node, although pods have it; turn that on in the engine"
            ));
        }
        let programs = dataplane.programs();
        let is_running = programs.is_empty() || processes::is_any_running(programs);
        self.has_seen_process |= is_running;
        if !is_running && (self.has_seen_process || !self.has_seen_evidence) {
            return Err(format!(
                "{engine} shows no sign of life: no process of it is running on this node; start it there"
            ));
        }
        Ok(())
    }

    fn read(&mut self, pods: &[PodName]) -> Result<Vec<Policed>, String> {
        let found = dataplane(self.engine).read(&self.search.host, pods);
        let found = found.map_err(|it| self.unreadable(it))?;
        self.has_seen_evidence |= !found.is_empty();
        Ok(found)
    }

    fn unreadable(&self, error: anyhow::Error) -> String {
        format!("cannot tell what {} polices: {error:#}", self.engine)
    }

    /// Works on a thread of its own, since a large firewall takes long to read.
    pub fn spawn(
        mut self,
        questions: Receiver<Vec<PodName>>,
        sample: impl Fn() -> Ips + Send + 'static,
        report: impl Fn(Option<String>) + Send + 'static,
        answer: impl Fn(Option<Vec<Policed>>) + Send + 'static,
    ) -> io::Result<()> {
        let serve = move || {
            let (mut check_at, mut was_in_doubt) = (Instant::now(), false);
            loop {
                if check_at <= Instant::now() {
                    let problem = self.check(sample()).err();
                    let is_in_doubt = problem.is_some();
                    if was_in_doubt || !is_in_doubt {
                        report(problem);
                    }
                    (check_at, was_in_doubt) = (Instant::now() + BETWEEN_CHECKS, is_in_doubt);
                }
                match questions.recv_timeout(check_at.saturating_duration_since(Instant::now())) {
                    Ok(pods) => {
                        let found = self.read(&pods);
                        answer(found.map_err(|it| report(Some(it))).ok());
                    }
                    Err(RecvTimeoutError::Timeout) => {}
                    Err(RecvTimeoutError::Disconnected) => return,
                }
            }
        };
        let thread = thread::Builder::new().name("engine".into());
        thread.spawn(serve).map(drop)
    }
}
