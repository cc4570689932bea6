use std::time::Duration;

use displaydoc::Display;

/// How a write to the apiserver ended. The doc comments are the messages.
#[derive(Clone, Debug, Display, PartialEq)]
pub enum Outcome {
    /// was applied
    Written { resource_version: String },
    /// was not applied, as the pod had changed since it was planned
    Conflict,
    /// found the pod gone
    Gone,
    /// was put off for {retry_after:?} by the apiserver
    Throttled { retry_after: Duration },
    /// was denied by RBAC, validation or admission
    Denied,
    /// failed, and may or may not have been applied
    Failed,
}

impl Outcome {
    pub const NAMES: [&str; 6] = ["ok", "conflict", "gone", "throttled", "denied", "error"];

    pub fn name(&self) -> &'static str {
        match self {
            Self::Written { .. } => "ok",
            Self::Conflict => "conflict",
            Self::Gone => "gone",
            Self::Throttled { .. } => "throttled",
            Self::Denied => "denied",
            Self::Failed => "error",
        }
    }
}
