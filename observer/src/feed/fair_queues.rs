//! Shares the socket's thread among clients. Each may start one call in a round of the scheduler,
//! so a newcomer never waits behind thousands of another client's.

use std::sync::Arc;

use tokio::{sync::Mutex, task::yield_now};

/// Clients whose PIDs are equal modulo this share a queue.
const QUEUES: usize = 251;

pub struct FairQueues(Vec<Queue>);

#[derive(Clone, Default)]
pub struct Queue(Arc<Mutex<()>>);

impl FairQueues {
    pub fn new() -> Self {
        Self((0..QUEUES).map(|_| Queue::default()).collect())
    }

    pub fn of(&self, pid: u32) -> Queue {
        self.0[pid as usize % QUEUES].clone()
    }
}

impl Queue {
    /// Waits for the client's turn. A separate task holds the lock, since a connection that is
    /// blocked on writing is not polled here, and would never release it.
    pub async fn wait(&self) {
        let queue = self.0.clone();
        let turn = tokio::spawn(async move {
            let _turn = queue.lock().await;
            yield_now().await;
        });
        // It fails only when the server stops.
        let _ = turn.await;
    }
}
