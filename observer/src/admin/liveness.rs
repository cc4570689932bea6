//! Faults that the daemon may not recover from without a restart. The core cannot see them.

use observer_core::Health;
use tokio::sync::watch;

use crate::{clock, kernel::Heartbeat};

#[derive(Clone)]
pub struct Liveness {
    pub socket_fault: watch::Receiver<Option<String>>,
    pub kernel_thread: Heartbeat,
}

impl Liveness {
    pub fn fault(&self) -> Option<String> {
        let socket_fault = self.socket_fault.borrow().clone();
        socket_fault.or_else(|| self.kernel_thread.fault(clock::now()))
    }

    /// What `/readyz` and `status` both say.
    pub fn reason_not_ready(&self, health: &Health) -> Option<String> {
        (self.fault()).or_else(|| health.reason_not_ready().map(str::to_owned))
    }
}
