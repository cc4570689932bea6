//! Why a request to the apiserver failed, in words that suit the caller.

use std::{error::Error, iter::successors, time::Duration};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Status;
use observer_core::Outcome;

/// For a throttled write whose answer has no `Retry-After`.
const THROTTLE_PAUSE: Duration = Duration::from_secs(1);

/// Whose credentials a request uses. A cure for the daemon's service account would mislead a user.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Caller {
    Daemon,
    User,
}

/// How requests get to the apiserver.
#[derive(Clone, Copy)]
pub(super) enum Route {
    /// Through the `kubernetes` Service, which has never answered. It needs a proxy on the node.
    UnprovenService,
    Other,
}

#[derive(Debug, thiserror::Error)]
pub enum ApiError {
    #[error("cannot use the apiserver credentials: {0}")]
    Credentials(String),
    #[error("{0}")]
    Unreachable(String),
    #[error("{}", match caller {
        Caller::Daemon => format!("the apiserver answered {code}: {message}{}", cure(*code, message)),
        Caller::User => message.clone(),
    })]
    Refused {
        caller: Caller,
        code: u16,
        message: String,
        /// The reason of each cause that the answer lists.
        causes: Vec<String>,
        /// The body was a Status object.
        is_status: bool,
        retry_after: Option<Duration>,
    },
    #[error("the apiserver, or a proxy before it, has ended the watch early")]
    WatchEnded,
    #[error("cannot understand the apiserver's answer: {0}")]
    Malformed(#[from] serde_json::Error),
}

fn cure(code: u16, message: &str) -> &'static str {
    let is_admission = ["AdmissionPolicy '", "admission webhook"]
        .iter()
        .any(|it| message.contains(it));
    match code {
        _ if is_confinement(message) && message.contains("only remove its startup taint") => {
            "; another admission rule changes the Node during this write, so exempt the daemon's service account from that rule"
        }
        _ if is_confinement(message) && message.contains("no metadata but") => {
            "; another admission rule changes the pod during this write, so exempt the daemon's service account from that rule"
        }
        _ if is_confinement(message) => {
            "; set modes through the chart's values, which that policy follows, and use the pod's own token"
        }
        _ if is_admission => "; exempt the daemon's service account from that policy",
        401 => "; check the token or client certificate",
        403 if is_rbac_denial(message) => {
            "; grant this with the daemon's ClusterRole, as the chart does for what its values turn on"
        }
        _ => "",
    }
}

/// The prefix of the name of every admission policy that confines the daemon.
pub const CONFINEMENT: &str = "podip-observer-confine";

/// A quota, or a namespace that is being deleted, also answers with 403.
fn is_rbac_denial(message: &str) -> bool {
    message.contains("User \"") && message.contains("\" cannot ")
}

fn is_confinement(message: &str) -> bool {
    is_denial_by(CONFINEMENT, message)
}

fn is_denial_by(policy: &str, message: &str) -> bool {
    message.contains("AdmissionPolicy '") && message.contains(policy)
}

pub(super) fn with_causes(error: &dyn Error) -> String {
    let mut text = error.to_string();
    for cause in successors(error.source(), |&error| error.source()).map(ToString::to_string) {
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}

impl ApiError {
    pub(super) fn unreachable(
        caller: Caller,
        url: &http::Uri,
        route: Route,
        error: &dyn Error,
    ) -> Self {
        let root_cause = successors(Some(error), |&error| error.source()).last();
        Self::Unreachable(match caller {
            Caller::Daemon => {
                let causes = with_causes(error);
                // A certificate has come from a server, so the route works.
                let cure = match route {
                    Route::UnprovenService if !causes.contains("certificate") => {
                        "; on a node without kube-proxy, pass --apiserver"
                    }
                    _ => "",
                };
                format!("cannot reach the apiserver at {url}: {causes}{cure}")
            }
            Caller::User => format!(
                "the request to the apiserver failed: {}",
                root_cause.unwrap_or(error)
            ),
        })
    }

    pub fn is_denial_by(&self, policy: &str) -> bool {
        matches!(self, Self::Refused { message, .. } if is_denial_by(policy, message))
    }

    pub fn from_status(caller: Caller, status: Status, retry_after: Option<Duration>) -> Self {
        let code = status.code.and_then(|code| code.try_into().ok());
        let causes = status.details.and_then(|details| details.causes);
        Self::Refused {
            caller,
            code: code.unwrap_or(500),
            is_status: status.status.is_some(),
            message: status.message.unwrap_or_default(),
            causes: (causes.into_iter().flatten())
                .map(|cause| cause.reason.unwrap_or_default())
                .collect(),
            retry_after,
        }
    }

    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Refused { code, .. } => Some(*code),
            _ => None,
        }
    }

    /// How the core should treat a write that failed with this error.
    pub fn outcome(&self) -> Outcome {
        let &Self::Refused {
            code,
            ref causes,
            is_status,
            retry_after,
            ..
        } = self
        else {
            return Outcome::Failed;
        };
        match (code, retry_after) {
            (404, _) => Outcome::Gone,
            (403, _) if causes.iter().any(|it| it == "NamespaceTerminating") => Outcome::Gone,
            (409, _) => Outcome::Conflict,
            // A JSON Patch whose `test` fails gets a 422 without causes. An invalid value or a
            // policy's denial has causes.
            (422, _) if causes.is_empty() => Outcome::Conflict,
            (400 | 403 | 422, _) => Outcome::Denied,
            (429, _) | (503, Some(_)) => Outcome::Throttled {
                retry_after: retry_after.unwrap_or(THROTTLE_PAUSE),
                // Flow control and proxies, which throttle all writes, answer in plain text.
                // Admission, which throttles one, answers with a Status.
                concerns_all: !is_status,
            },
            _ => Outcome::Failed,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn forbidden(caller: Caller, message: &str, details: Value) -> ApiError {
        let status = json!({"code": 403, "message": message, "details": details});
        ApiError::from_status(caller, serde_json::from_value(status).unwrap(), None)
    }

    #[test]
    fn only_the_daemon_is_told_how_to_mend_its_role() {
        let message = r#"events is forbidden: User "a" cannot create resource "events""#;
        let denial = |caller| forbidden(caller, message, Value::Null).to_string();
        assert_eq!(denial(Caller::User), message);
        assert!(denial(Caller::Daemon).contains("ClusterRole"));
    }

    #[test]
    fn a_denial_that_no_role_cures_gets_no_cure() {
        for message in [
            r#"events "a" is forbidden: unable to create new content in namespace b because it is being terminated"#,
            r#"events "a" is forbidden: exceeded quota: b, requested: count/events=1"#,
            "<html>Forbidden by the proxy</html>",
        ] {
            let denial = forbidden(Caller::Daemon, message, Value::Null).to_string();
            assert!(denial.ends_with(message), "{denial}");
        }
    }

    #[test]
    fn a_namespace_that_is_being_deleted_counts_as_gone() {
        for (reason, outcome) in [
            ("NamespaceTerminating", Outcome::Gone),
            ("Other", Outcome::Denied),
        ] {
            let details = json!({"causes": [{"reason": reason}]});
            assert_eq!(forbidden(Caller::Daemon, "", details).outcome(), outcome);
        }
    }

    #[test]
    fn kube_proxy_is_suspected_only_if_nothing_has_come_from_the_service() {
        for (route, cause, is_suspected) in [
            (Route::UnprovenService, "deadline has elapsed", true),
            (
                Route::UnprovenService,
                "invalid peer certificate: UnknownIssuer",
                false,
            ),
            (Route::Other, "deadline has elapsed", false),
        ] {
            let (url, cause) = (http::Uri::default(), std::io::Error::other(cause));
            let error = ApiError::unreachable(Caller::Daemon, &url, route, &cause);
            assert_eq!(error.to_string().contains("kube-proxy"), is_suspected);
        }
    }
}
