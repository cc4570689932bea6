//! Finds which policy engine the node has, and notes it among the host's findings.

use std::{
    sync::{Arc, Mutex},
    thread,
    time::{Duration, Instant},
};

use observer_core::{Engine, GateSettings, Named};
use strum::VariantArray;
use tokio::sync::oneshot;

use super::{Traces, dataplane};
use crate::host::{Host, Subject};

/// How long a finding is reused, so that a flood of questions costs little.
const FRESH: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct EngineSearch {
    pub(super) host: Arc<Host>,
    is_gate_on: bool,
    awaited: Option<Engine>,
    ran_at: Arc<Mutex<Option<Instant>>>,
}

impl EngineSearch {
    pub fn new(host: Arc<Host>, gate: Option<&GateSettings>) -> Self {
        Self {
            host,
            is_gate_on: gate.is_some(),
            awaited: gate.and_then(|it| it.engine),
            ran_at: Arc::default(),
        }
    }

    /// Searches on a thread of its own, unless the monitor of an awaited engine does that anyway.
    pub async fn refresh(self) {
        let is_due = self
            .ran_at
            .try_lock()
            .is_ok_and(|it| it.is_none_or(|at| FRESH < at.elapsed()));
        if self.awaited.is_some() || !is_due {
            return;
        }
        let (searching, searched) = oneshot::channel::<()>();
        let _ = thread::Builder::new().spawn(move || {
            if let Ok(mut ran_at) = self.ran_at.try_lock() {
                self.run();
                *ran_at = Some(Instant::now());
            }
            drop(searching);
        });
        let _ = searched.await;
    }

    /// An engine whose traces cannot be read is passed over.
    pub fn run(&self) -> Option<Engine> {
        let mut engines = Engine::VARIANTS.iter().copied();
        let found = engines.find_map(|it| Some((it, dataplane(it).find(&self.host).ok()??)));
        match &found {
            Some((engine, traces)) => self.note(*engine, traces),
            None => self.host.findings.forget(Subject::Engine),
        }
        found.map(|(engine, _)| engine)
    }

    pub(super) fn note(&self, engine: Engine, traces: &Traces) {
        let name = engine.name();
        let advice = match traces.obstacle {
            _ if self.awaited == Some(engine) => "the gate waits for it".into(),
            Some(obstacle) => format!("the gate cannot wait for it, as {obstacle}"),
            None if self.is_gate_on => format!("to wait for it, set gate.engine={name}"),
            None => format!("to hold pods for it, set gate.enabled=true and gate.engine={name}"),
        };
        let how = format!("{}; {advice}", traces.what);
        self.host.findings.note(Subject::Engine, name, how);
    }
}
