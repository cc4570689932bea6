use std::time::Duration;

use displaydoc::Display;

/// How a write to the apiserver ended. The doc comments are the messages.
#[derive(Clone, Debug, Display, PartialEq, strum::IntoStaticStr, strum::VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum Outcome {
    /// was applied
    #[strum(serialize = "ok")]
    Written,
    /// was not applied, as the pod had changed since it was planned
    Conflict,
    /// found the pod gone
    Gone,
    /// was put off for {retry_after:?} by the apiserver
    Throttled {
        retry_after: Duration,
        /// Flow control or a proxy is throttling all writes. If false, an admission rule is,
        /// perhaps only for this pod.
        concerns_all: bool,
    },
    /// was cancelled, as its sandbox had ended, and may or may not have been applied
    Cancelled,
    /// was denied by RBAC, validation or admission
    Denied,
    /// failed, and may or may not have been applied
    #[strum(serialize = "error")]
    Failed,
}
