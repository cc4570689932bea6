//! Counts each call, and each reply until it has been written, against the socket's memory.

use std::{io, sync::Arc};

use bytes::Bytes;
use futures_util::StreamExt;
use http::{HeaderValue, Request, Response, header::CONTENT_TYPE};
use http_body_util::{BodyExt, BodyStream, StreamBody};
use hyper::body::{Body as _, Frame, Incoming};
use tonic::{Status, body::Body, service::Routes};
use tower::{BoxError, ServiceExt};

use crate::clients::{Admission, Permit};

/// The estimated bytes of a call's task, buffers and request.
const CALL: usize = 10 << 10;
const REFUSAL: usize = 1 << 10;
/// The estimated bytes that a header or a piece of a reply takes beyond its own length.
const OVERHEAD: usize = 256;

/// Reserves the call's memory at once, not when its future is first polled.
pub fn call(
    routes: &Routes,
    admission: &Admission,
    request: Request<Incoming>,
) -> impl Future<Output = io::Result<Response<Body>>> + use<> {
    let headers = request.headers().values();
    let size = headers.map(|value| value.len() + OVERHEAD).sum::<usize>();
    let (held, answer) = match admission.try_reserve(CALL + size) {
        Some(held) => {
            let mut request = request;
            request.extensions_mut().insert(admission.clone());
            (Some(held), Some(Box::pin(routes.clone().oneshot(request))))
        }
        None => (admission.hold(REFUSAL), None),
    };
    let admission = admission.clone();
    async move {
        let held = held.filter(|_| admission.is_open()).ok_or_else(closed)?;
        let Ok(response) = match answer {
            Some(answer) => answer.await,
            None => Ok(Status::resource_exhausted(
                "you have too many calls open, or replies unread; finish some and try again",
            )
            .into_http()),
        };
        Ok(metered(response, admission, Arc::new(held)))
    }
}

/// h2 queues what a client does not read, even after the call's task has ended. So every header and
/// frame carries a permit, which is released when h2 drops it.
fn metered(
    mut response: Response<Body>,
    admission: Admission,
    call: Arc<Permit>,
) -> Response<Body> {
    let content_type = with_guard(Bytes::from_static(b"application/grpc"), call.clone());
    if let Ok(mut value) = HeaderValue::from_maybe_shared(content_type) {
        // A sensitive value stays out of the connection's header table, which would keep the permit
        // for ever.
        value.set_sensitive(true);
        response.headers_mut().insert(CONTENT_TYPE, value);
    }
    if response.body().is_end_stream() {
        return response;
    }
    response.map(|body| {
        let frames = BodyStream::new(body).map(move |frame| match frame?.into_data() {
            Ok(data) => {
                let held = admission.hold(data.len() + OVERHEAD).ok_or_else(closed)?;
                Ok::<_, BoxError>(Frame::data(with_guard(data, (held, call.clone()))))
            }
            Err(trailers) => Ok(trailers),
        });
        Body::new(StreamBody::new(frames).boxed_unsync())
    })
}

fn with_guard(bytes: Bytes, kept: impl Send + 'static) -> Bytes {
    struct Owner<T>(Bytes, T);
    impl<T> AsRef<[u8]> for Owner<T> {
        fn as_ref(&self) -> &[u8] {
            &self.0
        }
    }
    Bytes::from_owner(Owner(bytes, kept))
}

fn closed() -> io::Error {
    io::Error::other("the connection was closed at a limit")
}
