//! A replica's self-signed certificate, and the bundle that holds those of all replicas.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use rcgen::{CertificateParams, KeyPair};
use tokio_rustls::rustls::{ServerConfig, crypto::ring, pki_types::PrivateKeyDer};

/// Starts the line before each certificate that names its replica and expiry. PEM allows text
/// between blocks.
const MARK: &str = "# podip-observer ";
/// The most certificates of other replicas that a bundle keeps. A running replica whose certificate
/// is dropped adds it again.
const MAX_OTHERS: usize = 30;

/// A certificate whose private key never leaves this process.
pub struct Certificate {
    pub hosts: Vec<String>,
    /// As a time since the Unix epoch.
    pub renews_at: Duration,
    /// The text that this certificate adds to the bundle.
    pub entry: String,
    pub tls: Arc<ServerConfig>,
}

pub fn since_epoch() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

impl Certificate {
    pub fn issue(replica: &str, hosts: Vec<String>, lifetime: Duration) -> anyhow::Result<Self> {
        let now = since_epoch();
        let expiry = now + lifetime;
        let key = KeyPair::generate()?;
        let mut params = CertificateParams::new(hosts.clone())?;
        params.not_after = rcgen::date_time_ymd(1970, 1, 1) + expiry;
        let certificate = params.self_signed(&key)?;
        let private_key = PrivateKeyDer::Pkcs8(key.serialize_der().into());
        #[expect(deprecated, reason = "the binary has ring already, for its client")]
        let provider = ring::default_provider();
        let tls = ServerConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(vec![certificate.der().clone()], private_key)?;
        Ok(Self {
            hosts,
            renews_at: now + lifetime / 2,
            entry: format!(
                "{MARK}{replica} {}\n{}",
                expiry.as_secs(),
                certificate.pem()
            ),
            tls: tls.into(),
        })
    }
}

/// The other replicas' entries of `current` that have not expired, followed by `own`.
pub fn bundle(current: &str, replica: &str, own: &[&str], now: Duration) -> String {
    let is_kept = |entry: &&str| {
        let label = entry.lines().next().and_then(|line| line.split_once(' '));
        label.is_some_and(|(name, expiry)| {
            name != replica && expiry.parse().is_ok_and(|at| now < Duration::from_secs(at))
        })
    };
    let others = Vec::from_iter(current.split(MARK).skip(1).filter(is_kept));
    let latest = &others[others.len().saturating_sub(MAX_OTHERS)..];
    String::from_iter(
        latest
            .iter()
            .flat_map(|entry| [MARK, entry])
            .chain(own.iter().copied()),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(replica: &str, expiry: u64) -> String {
        format!("# podip-observer {replica} {expiry}\nPEM\n")
    }

    #[test]
    fn a_bundle_keeps_only_the_valid_certificates_of_other_replicas() {
        let (expired, valid, own) = (entry("a", 10), entry("b", 30), entry("me", 50));
        let current = [
            "junk\n",
            &expired,
            &entry("me", 40),
            &valid,
            "# podip-observer x",
        ]
        .concat();
        let now = Duration::from_secs(20);
        assert_eq!(bundle(&current, "me", &[&own], now), valid + &own);
    }

    #[test]
    fn a_bundle_does_not_grow_with_every_replica_there_has_been() {
        let current = String::from_iter((0..500).map(|n| entry(&format!("r{n}"), 99)));
        let bundle = bundle(&current, "me", &[], Duration::ZERO);
        assert!(bundle.len() < current.len() / 10 && bundle.ends_with(&entry("r499", 99)));
    }
}
