//! The flags of `webhook`.

use std::{ops::RangeInclusive, path::PathBuf, time::Duration};

use anyhow::{Context, ensure};
use clap::Args;
use observer_client::kubeconfig::Target;

use super::Log;
use crate::{
    cli::values::{self, Listen},
    webhook,
};

/// The lower bound leaves enough time to renew a certificate before it expires.
const LIFETIMES: RangeInclusive<Duration> =
    Duration::from_secs(10)..=Duration::from_hours(365 * 24);

#[derive(Args)]
pub struct Webhook {
    /// This replica's name, which marks its certificates in the registration
    #[arg(long, value_name = "NAME", value_parser = values::object_name)]
    pod_name: String,
    /// Where to serve HTTPS
    #[arg(long, value_name = "ADDRESS", default_value = ":10250", value_parser = values::listen)]
    listen: Listen,
    /// How long a certificate is valid; it is renewed halfway
    #[arg(long, value_name = "DURATION", default_value = "24h", value_parser = values::duration)]
    certificate_lifetime: Duration,
    /// Credentials for the apiserver [default: $KUBECONFIG, else the pod's service account]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// Another URL for the apiserver, for nodes without kube-proxy
    #[arg(long, value_name = "URL", value_parser = values::url)]
    apiserver: Option<http::Uri>,
    #[command(flatten)]
    pub log: Log,
}

impl Webhook {
    pub async fn settings(self) -> anyhow::Result<webhook::Settings> {
        ensure!(
            LIFETIMES.contains(&self.certificate_lifetime),
            "--certificate-lifetime must be from 10s to a year"
        );
        let target = Target {
            kubeconfig: self.kubeconfig.as_deref(),
            apiserver: self.apiserver.as_ref(),
            ..Target::default()
        };
        Ok(webhook::Settings {
            pod_name: self.pod_name,
            listen: (self.listen.0).context("the webhook must listen; give --listen an address")?,
            certificate_lifetime: self.certificate_lifetime,
            cluster: target.load().await?,
        })
    }
}
