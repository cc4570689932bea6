//! Shows whether the kernel's thread still runs. Every IP passes through it, even the runtime's.

use std::{
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering},
    },
    time::Duration,
};

use observer_core::Time;

/// A healthy thread beats at least once a second.
const STUCK_AFTER: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Heartbeat(Arc<AtomicI64>);

impl Heartbeat {
    pub fn new(now: Time) -> Self {
        Self(Arc::new(now.0.into()))
    }

    pub(super) fn beat(&self, now: Time) {
        self.0.store(now.0, Ordering::Relaxed);
    }

    pub fn fault(&self, now: Time) -> Option<String> {
        let silence = now - Time(self.0.load(Ordering::Relaxed));
        (silence > STUCK_AFTER).then(|| {
            format!("the thread that reads the kernel has been stuck for {silence:.0?}; restart the daemon")
        })
    }
}
