//! Sends Kubernetes Events from a queue of their own, so that no IP waits for one, and an outage of
//! the apiserver loses none.

use std::{sync::Arc, time::Duration};

use jiff::{SignedDuration, Timestamp};
use observer_core::{Outcome, Warning};
use tokio::{sync::mpsc, time::sleep};

use super::Daemon;
use crate::cluster::Api;

/// Two Events for each pod of a full node.
const QUEUE: usize = 512;
const BETWEEN_EVENTS: Duration = Duration::from_millis(250);
const AFTER_FAILURE: Duration = Duration::from_secs(5);
/// Retries stop at the age at which the apiserver, by default, would delete the Event anyway.
const MAX_AGE: SignedDuration = SignedDuration::from_hours(1);

pub type Queued = (Warning, Timestamp);

pub fn queue() -> (mpsc::Sender<Queued>, mpsc::Receiver<Queued>) {
    mpsc::channel(QUEUE)
}

impl Daemon {
    pub(super) fn queue_event(&self, warning: Warning, at: Timestamp) {
        if self.events.try_send((warning, at)).is_err() {
            self.reporter.event_dropped();
        }
    }

    pub(super) async fn send_events(self: Arc<Self>, api: Api, mut queue: mpsc::Receiver<Queued>) {
        let mut health = self.health.subscribe();
        while let Some((warning, at)) = queue.recv().await {
            // An apiserver that is starting forbids everything, until it has loaded its roles.
            let _ = health.wait_for(|it| it.apiserver_connected).await;
            let result = api.create_event(&warning, at, &self.node_name).await;
            let is_recent = Timestamp::now().duration_since(at) < MAX_AGE;
            match result.as_ref().map_err(|error| error.outcome()) {
                // Requeue it at the back, so that one failing namespace does not block the Events
                // of others.
                Err(Outcome::Failed | Outcome::Throttled { .. }) if is_recent => {
                    self.queue_event(warning, at);
                    sleep(AFTER_FAILURE).await;
                }
                // The Event exists already, so an earlier try succeeded.
                Err(Outcome::Conflict) => self.reporter.event_sent(Ok(())),
                _ => self.reporter.event_sent(result),
            }
            sleep(BETWEEN_EVENTS).await;
        }
    }
}
