//! Keeps this replica's certificate valid and in the registration. A new one is served only once
//! the apiservers have had time to trust it.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use observer_core::Outcome;
use tokio::{
    sync::watch,
    time::{Instant, timeout},
};
use tokio_rustls::rustls::ServerConfig;
use tracing::{info, warn};

use super::certificate::{Certificate, bundle, since_epoch};
use crate::cluster::{Api, Collection, Registration, Update};

const REGISTRATION: &str = "podip-observer";
/// Time for every apiserver to learn of a new bundle through its watch.
const PROPAGATION: Duration = Duration::from_secs(2);
/// Expiry is checked at least this often, since it goes by the wall clock, which can jump.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

pub struct Renewal {
    api: Api,
    replica: String,
    lifetime: Duration,
    tls: watch::Sender<Option<Arc<ServerConfig>>>,
    served: Option<Certificate>,
    next: Option<Certificate>,
    /// Since when the registration has held both the served certificate and the next one.
    trusted_since: Option<Instant>,
}

impl Renewal {
    pub fn new(
        api: Api,
        replica: String,
        lifetime: Duration,
        tls: watch::Sender<Option<Arc<ServerConfig>>>,
    ) -> Self {
        Self {
            api,
            replica,
            lifetime,
            tls,
            served: None,
            next: None,
            trusted_since: None,
        }
    }

    pub async fn run(mut self) -> Result<()> {
        let mut updates = Collection::registration(REGISTRATION).follow(self.api.clone());
        let mut registration = None;
        loop {
            let pause = match &registration {
                Some(registration) => self.advance(registration).await?,
                None => LONGEST_PAUSE,
            };
            let Ok(update) = timeout(pause, updates.recv()).await else {
                continue;
            };
            registration = match update.context("the watch on the registration has ended")? {
                Update::Listed(mut found) => found.pop(),
                Update::Changed(changed) => Some(changed),
                Update::Deleted(_) => None,
                Update::Connected(_) => continue,
            };
            if registration.is_none() {
                warn!("the MutatingWebhookConfiguration {REGISTRATION} is missing; apply it again");
            }
        }
    }

    /// Takes the next step, and returns how soon to look again.
    async fn advance(&mut self, registration: &Registration) -> Result<Duration> {
        let (hosts, now) = (registration.hosts(), since_epoch());
        if hosts.is_empty() {
            return Ok(LONGEST_PAUSE);
        }
        let latest = self.next.as_ref().or(self.served.as_ref());
        if latest.is_none_or(|it| it.hosts != hosts || it.renews_at <= now) {
            let next = Certificate::issue(&self.replica, hosts, self.lifetime);
            self.next = Some(next.context("cannot make a certificate")?);
        }

        let own = Vec::from_iter(self.served.iter().chain(&self.next).map(|it| &*it.entry));
        let lacks_one = |bundle: &String| !own.iter().all(|entry| bundle.contains(entry));
        if registration.bundles().any(|bundle| lacks_one(&bundle)) {
            self.trusted_since = None;
            let fullest = registration.bundles().max_by_key(String::len);
            let bundle = bundle(&fullest.unwrap_or_default(), &self.replica, &own, now);
            if let Err(error) = self.api.set_bundle(registration, bundle).await
                && error.outcome() != Outcome::Conflict
            {
                warn!(%error, "cannot add the certificate to the registration; will try again");
            }
            return Ok(PROPAGATION);
        }

        let waited = self
            .trusted_since
            .get_or_insert_with(Instant::now)
            .elapsed();
        if let Some(next) = self.next.take_if(|_| waited >= PROPAGATION) {
            info!("serving a new certificate");
            self.tls.send_replace(Some(next.tls.clone()));
            self.served = Some(next);
        }
        Ok(match (&self.served, &self.next) {
            (Some(served), None) => served.renews_at.saturating_sub(now).min(LONGEST_PAUSE),
            _ => PROPAGATION.saturating_sub(waited),
        })
    }
}
