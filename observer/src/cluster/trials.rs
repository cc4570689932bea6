//! Dry runs that show whether a protection works.

use std::time::Duration;

use observer_client::apiserver::{CONFINEMENT, request};
use observer_core::{Claim, PodName, Trial};
use serde::Deserialize;

use super::{Api, ApiError};

const BACKSTOP: &str = "podip-observer-backstop";
/// Long enough for the apiserver to give up on a webhook, and to say so.
const TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Deserialize)]
struct Reply {
    status: Status,
}

#[derive(Deserialize)]
struct Status {
    #[serde(default)]
    conditions: Vec<Condition>,
}

#[derive(Deserialize)]
struct Condition {
    reason: Option<String>,
}

impl Api {
    /// Whether the dry run shows that the protection works. After an error, that is unknown.
    pub async fn try_protection(&self, trial: Trial, pod: &PodName) -> Result<bool, ApiError> {
        let path = format!("{}/status?dryRun=All", request::pod_path(pod));
        let content_type = "application/strategic-merge-patch+json";
        let request = request::patch(&path, content_type, &trial.patch());
        let reply = self.connection.fetch::<Reply>(request);
        match (trial, self.connection.within(TIMEOUT, reply).await) {
            (Trial::Keeping, reply) => {
                let mut reasons = reply?
                    .status
                    .conditions
                    .into_iter()
                    .flat_map(|it| it.reason);
                Ok(reasons.any(|reason| reason == Claim::TRIAL_ANSWER))
            }
            (Trial::Backstop, Err(error)) if error.is_denial_by(BACKSTOP) => Ok(true),
            (Trial::Confinement, Err(error)) if error.is_denial_by(CONFINEMENT) => Ok(true),
            (Trial::Backstop | Trial::Confinement, reply) => reply.map(|_| false),
        }
    }
}
