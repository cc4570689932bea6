//! Builds requests. One that cannot be built, such as for a bad path, fails when it is sent.

use http::{HeaderValue, Method, header::CONTENT_TYPE};
use kube::core::request::Error;
use observer_core::PodName;
use serde_json::Value;

pub type Request = Result<http::Request<Vec<u8>>, Error>;

pub const JSON_PATCH: &str = "application/json-patch+json";

pub fn pod_path(PodName { namespace, name }: &PodName) -> String {
    format!("/api/v1/namespaces/{namespace}/pods/{name}")
}

/// A request without a body.
pub fn plain(method: Method, path: &str) -> Request {
    let request = http::Request::builder().method(method).uri(path);
    request.body(Vec::new()).map_err(Error::BuildRequest)
}

pub fn post(path: &str, object: &Value) -> Request {
    with_body(Method::POST, path, "application/json", object)
}

/// Names podip-observer as the field manager. `path` may have a query.
pub fn patch(path: &str, content_type: &'static str, patch: &Value) -> Request {
    let separator = if path.contains('?') { '&' } else { '?' };
    let path = format!("{path}{separator}fieldManager=podip-observer");
    with_body(Method::PATCH, &path, content_type, patch)
}

fn with_body(method: Method, path: &str, kind: &'static str, body: &Value) -> Request {
    let mut request = plain(method, path)?.map(|_| body.to_string().into());
    (request.headers_mut()).insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    Ok(request)
}
