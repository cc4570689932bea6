use std::future::pending;

use futures_util::{future::join_all, stream};
use http_body_util::StreamBody;
use hyper::body::Frame;
use serde_json::Value;

use super::*;

const LARGEST: usize = 1_400_000;

async fn read_from(clients: &Arc<Clients>, text: Bytes) -> Result<admission::Request, Refusal> {
    let client = clients.admit(Client::Process(1), |_| pending());
    let pieces = text.chunks(MAX_HEADERS).map(|piece| text.slice_ref(piece));
    let frames = pieces.map(|piece| Ok::<_, Infallible>(Frame::data(piece)));
    read(StreamBody::new(stream::iter(frames)), client).await
}

/// Kubelet's erasure of an early IP, in a pod that has `bulk` too. Escaped as the apiserver does.
fn erasure(bulk: &Value) -> Bytes {
    let message = "sandbox=a ips=10.0.0.7 replaced= progress=0 keeps=3";
    let mut new = bulk.clone();
    let status = &mut new["status"];
    status["phase"] = "Pending".into();
    let mut conditions = status["conditions"].as_array().cloned().unwrap_or_default();
    conditions.push(json!({"type": "podip-observer/Published", "message": message}));
    status["conditions"] = conditions.into();
    let mut old = new.clone();
    old["status"]["podIPs"] = json!([{"ip": "10.0.0.7"}]);
    let request =
        json!({"userInfo": {"groups": ["system:nodes"]}, "object": new, "oldObject": old});
    let text = json!({"request": request}).to_string();
    text.replace('<', r"\u003c").into()
}

#[tokio::test]
async fn the_largest_pods_keep_their_ips_whatever_they_hold() {
    let names = |count| (0..count).map(|n: u32| format!("{n:x}"));
    let map = |count| names(count).map(|name| (name, "")).collect::<Value>();
    let conditions = Value::from_iter(names(80_000).map(|name| json!({"type": name})));
    let containers = vec![json!({"state": {"waiting": {"reason": "ContainerCreating"}}}); 9_000];
    let annotation = "<".repeat(250_000);
    for bulk in [
        json!({"spec": {"containers": [{"args": ["<".repeat(LARGEST)]}]}}),
        json!({"spec": {"tolerations": vec![json!({}); LARGEST / 10]}}),
        json!({"metadata": {"labels": map(100_000), "annotations": map(50_000)}}),
        json!({"metadata": {"annotations": {"vpc.amazonaws.com/pod-ips": annotation}}}),
        json!({"status": {"conditions": conditions}}),
        json!({"status": {"containerStatuses": containers}}),
        json!({"status": {"conditions": [{"type": "Ready", "message": "<".repeat(LARGEST)}]}}),
    ] {
        let clients = Clients::new("test", LIMITS, drop);
        let request = read_from(&clients, erasure(&bulk)).await.unwrap();
        let patch = Rule::KeepEarlyIp.patch(&request);
        assert_eq!(patch[0]["value"], "10.0.0.7");
        let claim = bulk["status"]["conditions"].as_array().map_or(0, Vec::len);
        assert_eq!(
            patch[2]["path"],
            format!("/status/conditions/{claim}/reason")
        );
    }
}

#[tokio::test]
async fn twenty_reviews_with_a_huge_value_that_is_read_fit_at_once() {
    let ready = json!({"type": "Ready", "message": "x".repeat(LARGEST)});
    let text = erasure(&json!({"status": {"conditions": [ready]}}));
    let clients = Clients::new("test", LIMITS, drop);
    for request in join_all((0..20).map(|_| read_from(&clients, text.clone()))).await {
        assert!(!Rule::KeepEarlyIp.patch(&request.unwrap()).is_empty());
    }
}

#[tokio::test]
async fn what_is_no_review_is_refused_with_its_cause() {
    let groups = r#""","#.repeat(500_000);
    let crowded = format!(r#"{{"request": {{"userInfo": {{"groups": [{groups}""]}}}}}}"#);
    for (body, code) in [
        ("", 400),
        ("{}", 400),
        (r#"{"request": 1}"#, 400),
        (&crowded, 413),
    ] {
        let clients = Clients::new("test", LIMITS, drop);
        let refusal = read_from(&clients, body.to_owned().into()).await.err();
        let (status, cause) = refusal.unwrap();
        assert_eq!(status.as_u16(), code, "{cause}");
    }
}
