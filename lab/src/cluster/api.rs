//! A blocking client for the lab's apiserver, as its admin. Paths are the API's own.

use std::path::Path;
use std::{fmt, fs};

use anyhow::{Context, Result};
use serde_json::Value;
use ureq::http::{Request, Response};
use ureq::tls::{Certificate, ClientCert, PrivateKey, RootCerts, TlsConfig};
use ureq::{Agent, Body};

use super::{APISERVER_IP, Netns};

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
    authority: Certificate<'static>,
    credential: Credential,
    client: Agent,
}

#[derive(Clone)]
enum Credential {
    Certificate(ClientCert),
    Token(String),
}

impl Api {
    pub(super) fn new(netns: Netns, pki: &Path) -> Result<Self> {
        let [authority, certificate, key] =
            ["ca.crt", "admin.crt", "admin.key"].map(|name| fs::read(pki.join(name)));
        let admin = ClientCert::new_with_certs(
            &[Certificate::from_pem(&certificate?)?],
            PrivateKey::from_pem(&key?)?,
        );
        Ok(Self::with(
            netns,
            Certificate::from_pem(&authority?)?,
            Credential::Certificate(admin),
        ))
    }

    fn with(netns: Netns, authority: Certificate<'static>, credential: Credential) -> Self {
        #[expect(
            deprecated,
            reason = "ring builds quickly, and this traffic never leaves the lab"
        )]
        let provider = rustls::crypto::ring::default_provider();
        let tls = TlsConfig::builder()
            .unversioned_rustls_crypto_provider(provider.into())
            .root_certs(RootCerts::from([authority.clone()]))
            .client_cert(match &credential {
                Credential::Certificate(certificate) => Some(certificate.clone()),
                Credential::Token(_) => None,
            });
        Self {
            client: netns.http_client(tls.build()),
            netns,
            authority,
            credential,
        }
    }

    /// For a program that runs on the node.
    pub fn on_node(pki: &Path) -> Result<Self> {
        Self::new(Netns::OWN_NODE, pki)
    }

    /// A client that has `token` and no other credential.
    pub fn with_token(&self, token: &str) -> Self {
        let token = Credential::Token(token.trim().to_owned());
        Self::with(self.netns.clone(), self.authority.clone(), token)
    }

    /// The same client with connections of its own, which [`Api::hang_up`] ends.
    pub(super) fn separate(&self) -> Self {
        Self::with(
            self.netns.clone(),
            self.authority.clone(),
            self.credential.clone(),
        )
    }

    pub(super) fn hang_up(&self) {
        self.client.clone().shutdown();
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

    pub fn create_network_policy(&self, namespace: &str, name: &str, spec: Value) -> Result<()> {
        let path = format!("/apis/networking.k8s.io/v1/namespaces/{namespace}/networkpolicies");
        let policy = serde_json::json!({"metadata": {"name": name}, "spec": spec});
        self.create(&path, &policy).map(drop)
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
        let mut answer = self.open(method, path, body)?;
        Ok(answer.with_config().lossy_utf8(true).read_to_string()?)
    }

    /// The body of a successful answer, which may still be arriving.
    pub(super) fn open(
        &self,
        method: &str,
        path: &str,
        body: Option<(&str, &str)>,
    ) -> Result<Body> {
        let answer = self.send(method, path, body).and_then(|answer| {
            let (code, mut body) = (answer.status().as_u16(), answer.into_body());
            if code < 300 {
                return Ok(body);
            }
            let text = body.read_to_string()?;
            let status: Value = serde_json::from_str(&text).unwrap_or_default();
            let message = status["message"].as_str().unwrap_or(&text).to_owned();
            Err(Refusal { code, message }.into())
        });
        answer.with_context(|| format!("{method} {path}"))
    }

    fn send(&self, method: &str, path: &str, body: Option<(&str, &str)>) -> Result<Response<Body>> {
        let mut request = Request::builder()
            .method(method)
            .uri(format!("https://{APISERVER_IP}{path}"));
        if let Credential::Token(token) = &self.credential {
            request = request.header("Authorization", format!("Bearer {token}"));
        }
        Ok(match body {
            Some((kind, text)) => self
                .client
                .run(request.header("Content-Type", kind).body(text)?),
            None => self.client.run(request.body(())?),
        }?)
    }
}

fn absent_as_none(result: Result<Value>) -> Result<Option<Value>> {
    match result {
        Err(error) if matches!(error.downcast_ref(), Some(Refusal { code: 404, .. })) => Ok(None),
        other => other.map(Some),
    }
}
