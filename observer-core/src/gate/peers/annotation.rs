//! Reads the annotation that names a pod's peers, as people write it.

use std::sync::Arc;

use crate::{MAX_PEERS, Peer, PeerPort, model::peers::MAX_PEER_ANNOTATION_BYTES};

/// Besides white space. Quotes and brackets are among them, so that a JSON list is read too.
const SEPARATORS: [char; 7] = [',', ';', '"', '\'', '[', ']', '\u{feff}'];

/// Each distinct peer, or the quoted text that names none. `namespace` is the pod's.
pub fn parse(annotation: &str, namespace: &str) -> Vec<Result<Peer, Arc<str>>> {
    let quoted = |text: &str| Arc::from(format!("{:?}", format!("{text:.80}")));
    let tight = Vec::from_iter(annotation.split(':').map(str::trim)).join(":");
    let words = tight.split(|it: char| it.is_whitespace() || SEPARATORS.contains(&it));
    let mut peers = Vec::new();
    // A lone dash is the bullet of a YAML list.
    for word in words.filter(|it| !matches!(*it, "" | "-")) {
        let peer = parse_peer(&word.to_ascii_lowercase(), namespace).ok_or_else(|| quoted(word));
        if !peers.contains(&peer) {
            peers.push(peer);
        }
        if peers.len() > MAX_PEERS {
            break;
        }
    }
    match peers.len() > MAX_PEERS || annotation.len() > MAX_PEER_ANNOTATION_BYTES {
        true => vec![Err(quoted(annotation))],
        false => peers,
    }
}

fn parse_peer(word: &str, own_namespace: &str) -> Option<Peer> {
    let (host, port) = match word.split_once(':') {
        Some((host, port)) => (host, Some(parse_port(port)?)),
        None => (word, None),
    };
    let labels = Vec::from_iter(host.split_terminator('.'));
    let (service, namespace) = match labels[..] {
        [service] => (service, own_namespace),
        // The cluster's domain follows `svc`, and can be anything.
        [service, namespace] | [service, namespace, "svc", ..] => (service, namespace),
        _ => return None,
    };
    labels.iter().all(|it| is_dns_label(it)).then(|| Peer {
        namespace: namespace.into(),
        service: service.into(),
        port,
    })
}

fn parse_port(port: &str) -> Option<PeerPort> {
    match port.bytes().any(|it| it.is_ascii_alphabetic()) {
        true => is_dns_label(port).then(|| PeerPort::Name(port.into())),
        false => port.parse().ok().filter(|it| *it > 0).map(PeerPort::Number),
    }
}

fn is_dns_label(text: &str) -> bool {
    let is_allowed = |it: u8| it.is_ascii_alphanumeric() || it == b'-';
    (1..=63).contains(&text.len()) && text.bytes().all(is_allowed) && text.trim_matches('-') == text
}
