//! HTTPS for the apiserver's reviews and kubelet's probes. Any pod can reach this port. The answers
//! reveal nothing, so the limits only have to keep a pod from crowding the apiserver out.

use std::{convert::Infallible, fmt::Display, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{HeaderValue, Request, Response, StatusCode, header};
use http_body_util::{BodyExt, Full};
use hyper::{
    body::{Body, Incoming},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use k8s_openapi::ByteString;
use observer_core::admission::{self, Rule};
use serde::Deserialize;
use serde_json::json;
use tokio::{
    net::{TcpListener, TcpStream},
    sync::watch,
    task::yield_now,
    time::sleep,
};
use tokio_rustls::{TlsAcceptor, rustls::ServerConfig};

use crate::{
    clients::{Admission, Client, Clients, Limits, Permit},
    cluster::JsonStream,
};

/// `silence` exceeds the 90 s after which the apiserver closes an idle connection. If the webhook
/// closed it first, a review could be lost.
const LIMITS: Limits = Limits {
    connections: 256,
    watches: 0,
    bytes: 64 << 20,
    silence: Duration::from_secs(120),
};
const MAX_HEADERS: usize = 16 << 10;
/// The memory for parsing one review, which is more than any pod needs. Building the answer briefly
/// takes a few times as much.
const MAX_REVIEW_MEMORY: usize = 8 << 20;

type Refusal = (StatusCode, String);

#[derive(Clone)]
pub struct Server {
    /// `None` until the apiserver trusts a certificate, so a replica that answers is ready.
    pub tls: watch::Receiver<Option<Arc<ServerConfig>>>,
    pub is_draining: watch::Receiver<bool>,
}

#[derive(Deserialize)]
struct Review {
    request: admission::Request,
}

struct Unsent {
    body: String,
    _memory: Option<Permit>,
}

impl AsRef<[u8]> for Unsent {
    fn as_ref(&self) -> &[u8] {
        self.body.as_bytes()
    }
}

impl Server {
    pub async fn serve(self, listener: TcpListener) {
        let clients = Clients::new("webhook", LIMITS, drop);
        loop {
            let Ok((stream, peer)) = listener.accept().await else {
                sleep(Duration::from_secs(1)).await;
                continue;
            };
            let server = self.clone();
            // A failed connection affects only its client, so the error is ignored.
            clients.admit(Client::Address(peer.ip().to_canonical()), |client| async {
                server.converse(stream, client).await;
            });
            // Let this connection run before later ones can evict it.
            yield_now().await;
        }
    }

    async fn converse(self, stream: TcpStream, client: Admission) -> Option<()> {
        let tls = self.tls.borrow().clone()?;
        stream.set_nodelay(true).ok()?;
        let stream = TlsAcceptor::from(tls).accept(stream).await.ok()?;
        let service = service_fn(|request| async {
            Ok::<_, Infallible>(self.respond(request, &client).await)
        });
        let mut http = http1::Builder::new();
        let connection = http
            .max_buf_size(MAX_HEADERS)
            .serve_connection(TokioIo::new(stream), service);
        connection.await.ok()
    }

    async fn respond(
        &self,
        request: Request<Incoming>,
        client: &Admission,
    ) -> Response<Full<Bytes>> {
        client.mark_heard();
        let (status, kind, body) = match answer(request, client).await {
            Ok(body) => (StatusCode::OK, "application/json", body),
            Err((status, cause)) => (status, "text/plain", cause),
        };
        // An answer can be large, as it repeats parts of its request. It counts against the limit
        // until the client has read it.
        let answer = Unsent {
            _memory: client.hold(body.capacity()),
            body,
        };
        let mut response = Response::new(Full::from(Bytes::from_owner(answer)));
        *response.status_mut() = status;
        let headers = response.headers_mut();
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(kind));
        if *self.is_draining.borrow() {
            headers.insert(header::CONNECTION, HeaderValue::from_static("close"));
        }
        response
    }
}

async fn answer(request: Request<Incoming>, client: &Admission) -> Result<String, Refusal> {
    let path = request.uri().path().trim_start_matches('/');
    if path == "healthz" {
        return Ok("{}".into());
    }
    let rule = Rule::ALL.into_iter().find(|rule| rule.name() == path);
    let rule = rule.ok_or((StatusCode::NOT_FOUND, "there is no such rule".into()))?;

    let request = read(request.into_body(), client.clone()).await?;
    Ok(review(rule, &request))
}

/// A review holds two pods, of up to 9 MiB each as JSON. Only what the rules read of them is kept.
async fn read(
    mut body: impl Body<Data = Bytes, Error: Display> + Unpin,
    client: Admission,
) -> Result<admission::Request, Refusal> {
    let mut memory = None;
    let mut review = JsonStream::<Review, _>::new(move |bytes| {
        drop(memory.take());
        memory = (bytes <= MAX_REVIEW_MEMORY)
            .then(|| client.hold(bytes))
            .flatten();
        memory.is_some()
    });
    while let Some(frame) = body.frame().await {
        let frame = frame.map_err(|error| (StatusCode::BAD_REQUEST, error.to_string()))?;
        if !review.feed(&frame.into_data().unwrap_or_default()).await {
            break;
        }
    }
    match review.finish().await {
        Ok(review) => Ok(review.request),
        Err(error) if error.is_io() => Err((
            StatusCode::PAYLOAD_TOO_LARGE,
            "there is no memory left for this review".into(),
        )),
        Err(error) => Err((
            StatusCode::BAD_REQUEST,
            format!("that is no AdmissionReview: {error}"),
        )),
    }
}

fn review(rule: Rule, request: &admission::Request) -> String {
    let mut response = json!({"uid": request.uid, "allowed": true});
    let patch = rule.patch(request);
    if !patch.is_empty() {
        response["patchType"] = "JSONPatch".into();
        response["patch"] = json!(ByteString(json!(patch).to_string().into()));
    }
    let review = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response});
    review.to_string()
}

#[cfg(test)]
mod tests;
