//! Carries out what the core asks for while a pod waits for its peers.

use std::sync::Arc;

use observer_core::{Dial, Input, Peer};

use super::Daemon;
use crate::gate;

impl Daemon {
    pub(super) fn read_service(self: &Arc<Self>, peer: Peer) {
        let (daemon, Some(api)) = (self.clone(), self.api.clone()) else {
            return;
        };
        self.tasks.spawn(async move {
            let reading = api.read_service(&peer).await;
            let reading = daemon.reporter.service_read(&peer, reading);
            daemon.step(Input::Service(peer, reading));
        });
    }

    pub(super) fn dial(self: &Arc<Self>, dial: Dial) {
        let daemon = self.clone();
        self.tasks.spawn(async move {
            let result = gate::dial(&daemon.host, &dial).await;
            daemon.step(Input::Dialled(dial, result));
        });
    }
}
