use std::time::Duration;

/// How a write to the apiserver ended.
#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    Written {
        resource_version: String,
    },
    /// The pod is no longer as it was planned from.
    Conflict,
    Gone,
    Throttled {
        retry_after: Duration,
    },
    /// By RBAC, validation or admission.
    Denied,
    /// It may or may not have been applied.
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
