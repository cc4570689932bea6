//! A blocking client for the lab's apiserver, as its admin. Paths are the API's own.

use std::fmt;
use std::net::TcpStream;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use serde_json::Value;

use super::options::APISERVER_IP;
use super::{Netns, http, unpoisoned};

pub(super) type Connection = http::Connection<StreamOwned<ClientConnection, TcpStream>>;

/// The apiserver's "no". Get it from an error with `downcast_ref`.
#[derive(Debug)]
pub struct Refusal {
    pub code: u16,
    pub message: String,
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.code, self.message)
    }
}

impl std::error::Error for Refusal {}

#[derive(Clone)]
pub struct Api {
    netns: Netns,
    tls: Arc<ClientConfig>,
    /// Sent in place of the admin's certificate.
    token: Option<String>,
    idle: Arc<Mutex<Vec<Connection>>>,
}

impl Api {
    pub(super) fn new(netns: Netns, pki: &Path) -> Result<Self> {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_file(pki.join("ca.crt"))?)?;
        #[expect(
            deprecated,
            reason = "ring builds quickly, and this traffic never leaves the lab"
        )]
        let provider = rustls::crypto::ring::default_provider();
        let tls = ClientConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_client_auth_cert(
                vec![CertificateDer::from_pem_file(pki.join("admin.crt"))?],
                PrivateKeyDer::from_pem_file(pki.join("admin.key"))?,
            )?;
        Ok(Self {
            netns,
            tls: tls.into(),
            token: None,
            idle: Arc::default(),
        })
    }

    /// For a program that runs on the node.
    pub fn on_node(pki: &Path) -> Result<Self> {
        Self::new(Netns(super::machine::sys::pidfd(1)?.into()), pki)
    }

    /// A client that has `token` and no other credential.
    pub fn with_token(&self, token: &str) -> Self {
        let mut tls = ClientConfig::clone(&self.tls);
        tls.client_auth_cert_resolver = Arc::new(NoCertificate);
        tls.resumption = rustls::client::Resumption::disabled();
        Self {
            netns: self.netns.clone(),
            tls: tls.into(),
            token: Some(token.trim().to_owned()),
            idle: Arc::default(),
        }
    }

    pub fn get(&self, path: &str) -> Result<Value> {
        self.call("GET", path, None)
    }

    /// Like `get`, with `None` for an object that does not exist.
    pub fn find(&self, path: &str) -> Result<Option<Value>> {
        absent_as_none(self.get(path))
    }

    pub fn list(&self, path: &str) -> Result<Vec<Value>> {
        let items: Option<_> = serde_json::from_value(self.get(path)?["items"].take())?;
        Ok(items.unwrap_or_default())
    }

    /// Gets something that is not JSON, such as a pod's log.
    pub fn text(&self, path: &str) -> Result<String> {
        self.exchange("GET", path, None)
    }

    pub fn create(&self, collection: &str, object: &Value) -> Result<Value> {
        self.call("POST", collection, Some(("application/json", object)))
    }

    /// Creates or updates the object at `path`, by server-side apply.
    pub fn apply(&self, path: &str, object: &Value) -> Result<Value> {
        let mut named = object.clone();
        named["metadata"]["name"] = path.rsplit('/').next().into();
        let path = format!("{path}?fieldManager=lab&force=true");
        self.call(
            "PATCH",
            &path,
            Some(("application/apply-patch+yaml", &named)),
        )
    }

    /// Sends an array as a JSON Patch, and an object as a JSON Merge Patch.
    pub fn patch(&self, path: &str, patch: &Value) -> Result<Value> {
        let kind = match patch {
            Value::Array(_) => "application/json-patch+json",
            _ => "application/merge-patch+json",
        };
        self.call("PATCH", path, Some((kind, patch)))
    }

    /// Deletes an object or a collection, if it exists.
    pub fn delete(&self, path: &str) -> Result<()> {
        absent_as_none(self.call("DELETE", path, None)).map(drop)
    }

    fn call(&self, method: &str, path: &str, body: Option<(&str, &Value)>) -> Result<Value> {
        let body = body.map(|(kind, value)| (kind, value.to_string()));
        let body = body.as_ref().map(|(kind, text)| (*kind, text.as_str()));
        Ok(serde_json::from_str(&self.exchange(method, path, body)?)?)
    }

    fn exchange(&self, method: &str, path: &str, body: Option<(&str, &str)>) -> Result<String> {
        let mut request = http::request(method, path, body);
        if let Some(token) = &self.token {
            request =
                request.replacen("\r\n", &format!("\r\nAuthorization: Bearer {token}\r\n"), 1);
        }
        let attempt = |mut connection: Connection| -> Result<_> {
            let answer = connection.exchange(&request)?;
            unpoisoned(&self.idle).push(connection);
            Ok(answer)
        };
        // An idle connection may be to an apiserver that has since restarted.
        let idle = unpoisoned(&self.idle).pop();
        let (code, body) = match idle.map(attempt) {
            Some(Ok(answer)) => answer,
            _ => self
                .connect()
                .and_then(attempt)
                .with_context(|| format!("{method} {path}"))?,
        };
        let body = String::from_utf8_lossy(&body).into_owned();
        if code < 300 {
            return Ok(body);
        }
        let status: Value = serde_json::from_str(&body).unwrap_or_default();
        let message = status["message"].as_str().unwrap_or(&body).to_owned();
        Err(Refusal { code, message }).with_context(|| format!("{method} {path}"))
    }

    pub(super) fn connect(&self) -> Result<Connection> {
        let socket = self.netns.connect(&format!("{APISERVER_IP}:443"))?;
        socket.set_read_timeout(Some(Duration::from_secs(70)))?;
        let tls = ClientConnection::new(self.tls.clone(), APISERVER_IP.try_into()?)?;
        Ok(Connection::new(StreamOwned::new(tls, socket)))
    }
}

#[derive(Debug)]
struct NoCertificate;

impl rustls::client::ResolvesClientCert for NoCertificate {
    fn resolve(
        &self,
        _: &[&[u8]],
        _: &[rustls::SignatureScheme],
    ) -> Option<Arc<rustls::sign::CertifiedKey>> {
        None
    }

    fn has_certs(&self) -> bool {
        false
    }
}

fn absent_as_none(result: Result<Value>) -> Result<Option<Value>> {
    match result {
        Err(error) if matches!(error.downcast_ref(), Some(Refusal { code: 404, .. })) => Ok(None),
        other => other.map(Some),
    }
}
