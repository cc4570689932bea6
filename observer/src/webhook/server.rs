//! HTTPS for the apiserver's reviews and kubelet's probes. Any pod can reach this port, and an
//! answer gives it nothing, so what matters is that it cannot crowd the apiserver out.

use std::{convert::Infallible, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{HeaderValue, Request, Response, StatusCode, header};
use http_body_util::{BodyExt, Full};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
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

use crate::clients::{Admission, Client, Clients, Limits};

/// The apiserver closes an idle connection after 90 s. If we did so first, a review could be lost.
const LIMITS: Limits = Limits {
    connections: 256,
    watches: 0,
    bytes: 16 << 20,
    silence: Duration::from_secs(120),
};
const MAX_HEADERS: usize = 16 << 10;
/// A review holds two pods, and etcd stores none above 1.5 MiB.
const MAX_REVIEW: usize = 3 << 20;
/// An empty object takes forty times as much memory once it is parsed.
const MAX_OBJECTS: usize = 100_000;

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

impl Server {
    pub async fn serve(self, listener: TcpListener) {
        let clients = Clients::new("webhook", LIMITS, drop);
        loop {
            let Ok((stream, peer)) = listener.accept().await else {
                sleep(Duration::from_secs(1)).await;
                continue;
            };
            let server = self.clone();
            // A client's failure is its own.
            clients.admit(Client::Address(peer.ip().to_canonical()), |place| async {
                server.converse(stream, place).await;
            });
            // A connection gets a turn before later ones can push it out.
            yield_now().await;
        }
    }

    async fn converse(self, stream: TcpStream, place: Admission) -> Option<()> {
        let tls = self.tls.borrow().clone()?;
        stream.set_nodelay(true).ok()?;
        let stream = TlsAcceptor::from(tls).accept(stream).await.ok()?;
        let service = service_fn(|request| async {
            Ok::<_, Infallible>(self.respond(request, &place).await)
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
        place: &Admission,
    ) -> Response<Full<Bytes>> {
        place.heard();
        let (status, kind, body) = match answer(request, place).await {
            Ok(body) => (StatusCode::OK, "application/json", body),
            Err((status, cause)) => (status, "text/plain", cause),
        };
        let mut response = Response::new(Full::from(body));
        *response.status_mut() = status;
        let headers = response.headers_mut();
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(kind));
        if *self.is_draining.borrow() {
            headers.insert(header::CONNECTION, HeaderValue::from_static("close"));
        }
        response
    }
}

async fn answer(request: Request<Incoming>, place: &Admission) -> Result<String, Refusal> {
    let path = request.uri().path().trim_start_matches('/');
    if path == "healthz" {
        return Ok("{}".into());
    }
    let rule = Rule::ALL.into_iter().find(|rule| rule.name() == path);
    let rule = rule.ok_or((StatusCode::NOT_FOUND, "there is no such rule".into()))?;

    let (mut pieces, mut body) = (request.into_body(), Vec::new());
    let mut memory = None;
    while let Some(piece) = pieces.frame().await {
        let piece = piece.map_err(|error| (StatusCode::BAD_REQUEST, error.to_string()))?;
        body.extend_from_slice(&piece.into_data().unwrap_or_default());
        drop(memory.take());
        memory = place.hold(body.capacity());
        if body.len() > MAX_REVIEW || memory.is_none() {
            return Err(too_large());
        }
    }
    review(rule, &body)
}

fn review(rule: Rule, body: &[u8]) -> Result<String, Refusal> {
    if body.iter().filter(|&&byte| byte == b'{').count() > MAX_OBJECTS {
        return Err(too_large());
    }
    let Review { request } = serde_json::from_slice(body).map_err(|error| {
        (
            StatusCode::BAD_REQUEST,
            format!("that is no AdmissionReview: {error}"),
        )
    })?;
    let mut response = json!({"uid": request.uid, "allowed": true});
    let patch = rule.patch(&request);
    if !patch.is_empty() {
        response["patchType"] = "JSONPatch".into();
        response["patch"] = json!(ByteString(json!(patch).to_string().into()));
    }
    let review = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response});
    Ok(review.to_string())
}

fn too_large() -> Refusal {
    (
        StatusCode::PAYLOAD_TOO_LARGE,
        "the review is too large".into(),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_no_review_is_refused_with_its_cause() {
        let crowded = format!(r#"{{"request": [{}]}}"#, "{},".repeat(500_000));
        for (body, code) in [
            ("", 400),
            ("{}", 400),
            (r#"{"request": 1}"#, 400),
            (&crowded, 413),
        ] {
            let (status, cause) = review(Rule::KeepEarlyIp, body.as_bytes()).unwrap_err();
            assert_eq!(status.as_u16(), code, "{cause}");
        }
    }
}
