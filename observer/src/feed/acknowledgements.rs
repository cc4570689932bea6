//! The watches that have a name. Each may acknowledge only what it has been sent.

use std::{
    collections::HashMap,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError, Weak,
        atomic::{AtomicU64, Ordering},
    },
};

use observer_core::{Input, Subscriber};
use tonic::Status;

use super::Core;

pub struct Acknowledgements {
    core: Weak<dyn Core>,
    last_id: AtomicU64,
    watches: Mutex<HashMap<u64, Watch>>,
}

struct Watch {
    subscriber: Subscriber,
    /// The last sequence number sent. `None` until the whole snapshot has gone out.
    sent: Option<u64>,
}

/// A watch whose acknowledgements the core waits for, until this is dropped.
pub struct NamedWatch {
    pub id: u64,
    all: Arc<Acknowledgements>,
}

impl Acknowledgements {
    pub fn new(core: Weak<dyn Core>) -> Self {
        Self {
            core,
            last_id: AtomicU64::new(0),
            watches: Mutex::default(),
        }
    }

    pub fn join(self: &Arc<Self>, name: &str, namespaces: &[String]) -> NamedWatch {
        let id = self.last_id.fetch_add(1, Ordering::Relaxed) + 1;
        let subscriber = Subscriber {
            name: name.into(),
            namespaces: namespaces.to_vec(),
            acknowledged: 0,
        };
        self.tell(id, Some(subscriber.clone()));
        self.lock().insert(
            id,
            Watch {
                subscriber,
                sent: None,
            },
        );
        NamedWatch {
            id,
            all: self.clone(),
        }
    }

    pub fn acknowledge(&self, id: u64, sequence: u64) -> Result<(), Status> {
        // Hold the lock while telling the core, so that a watch that has just ended is not
        // registered again.
        let mut watches = self.lock();
        let ended = || {
            Status::not_found(format!(
                "there is no subscription {id}; watch again, with a name"
            ))
        };
        let Watch { subscriber, sent } = watches.get_mut(&id).ok_or_else(ended)?;
        if Some(sequence) > *sent {
            return Err(Status::out_of_range(format!(
                "change {sequence} has not been sent to this subscription"
            )));
        }
        subscriber.acknowledged = subscriber.acknowledged.max(sequence);
        self.tell(id, Some(subscriber.clone()));
        Ok(())
    }

    fn tell(&self, id: u64, subscriber: Option<Subscriber>) {
        if let Some(core) = self.core.upgrade() {
            core.deliver(Input::Subscriber(id, subscriber));
        }
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<u64, Watch>> {
        self.watches.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl NamedWatch {
    pub fn mark_sent(&self, sequence: u64) {
        if let Some(watch) = self.all.lock().get_mut(&self.id) {
            watch.sent = Some(sequence);
        }
    }
}

impl Drop for NamedWatch {
    fn drop(&mut self) {
        self.all.lock().remove(&self.id);
        self.all.tell(self.id, None);
    }
}
