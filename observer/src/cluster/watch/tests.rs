//! A real apiserver cannot be made to go silent on demand, so a stand-in does.

use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
};

use super::*;

/// Accepts the next request, which must have all of `wanted` in its first line, and starts to answer.
async fn answer(listener: &TcpListener, wanted: &[&str], status: u16, body: &str) -> TcpStream {
    let mut lines = BufReader::new(listener.accept().await.unwrap().0).lines();
    let request = lines.next_line().await.unwrap().unwrap();
    for part in wanted {
        match part.strip_prefix('!') {
            Some(part) => assert!(!request.contains(part), "{request}"),
            None => assert!(request.contains(part), "{request}"),
        }
    }
    while !lines.next_line().await.unwrap().unwrap().is_empty() {}
    let mut stream = lines.into_inner().into_inner();
    let response = format!("HTTP/1.1 {status} -\r\nConnection: close\r\n\r\n{body}");
    stream.write_all(response.as_bytes()).await.unwrap();
    stream
}

#[tokio::test]
async fn a_silent_watch_is_replaced_even_if_history_was_rewound() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let mut config = kube::Config::new(url.parse().unwrap());
    config.accept_invalid_certs = true;
    let pods = Collection {
        silence: Duration::from_millis(50),
        ..Collection::pods(Some("node"))
    };
    let mut updates = pods.follow::<u32>(Api::new(config).unwrap());
    let list = |version: u32| {
        format!(r#"{{"metadata": {{"resourceVersion": "{version}"}}, "items": [{version}]}}"#)
    };

    answer(&listener, &["!watch", "resourceVersion=0"], 200, &list(900)).await;
    let _silent = answer(&listener, &["watch", "resourceVersion=900"], 200, "").await;
    answer(
        &listener,
        &["!watch", "resourceVersion=900"],
        504,
        "too large",
    )
    .await;
    answer(&listener, &["!watch", "!resourceVersion"], 200, &list(7)).await;
    let _watch = answer(&listener, &["watch", "resourceVersion=7"], 200, "").await;

    let mut story = Vec::new();
    while story.len() < 5 {
        story.push(match updates.recv().await.unwrap() {
            Update::Listed(items) => format!("{items:?}"),
            Update::Connected(state) => state.err().unwrap_or("up".into()),
            Update::Changed(_) | Update::Deleted(_) => "a change".into(),
        });
    }
    let down = "the apiserver answered 504: too large";
    assert_eq!(story, ["[900]", "up", down, "[7]", "up"]);
}

#[tokio::test]
async fn a_watch_that_ends_at_once_each_time_is_not_called_connected() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let mut config = kube::Config::new(url.parse().unwrap());
    config.accept_invalid_certs = true;
    let mut updates = Collection::pods(None).follow::<u32>(Api::new(config).unwrap());
    let list = r#"{"metadata": {"resourceVersion": "1"}, "items": []}"#;
    for _ in 0..3 {
        answer(&listener, &["!watch"], 200, list).await;
        answer(&listener, &["watch"], 200, "").await;
    }

    let mut states = Vec::new();
    while states.len() < 4 {
        if let Update::Connected(state) = updates.recv().await.unwrap() {
            states.push(state.is_ok());
        }
    }
    assert_eq!(states, [true, false, false, false]);
}
