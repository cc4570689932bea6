//! How the annotation that names a pod's peers is read.

use observer_core::*;

use crate::peers::waiting_for;

/// The peers that are read from the apiserver, and the number of Events if all have no endpoints.
fn read(annotation: &str) -> (Vec<String>, usize) {
    let mut story = waiting_for(annotation, |_| {});
    let mut peers = Vec::new();
    while let Some(peer) = story.service_read() {
        peers.push(peer.to_string());
        let no_endpoints = ServiceReading::Endpoints([].into());
        story.step(Input::Service(peer, Some(no_endpoints)));
    }
    assert_eq!(story.gate_outcome(), Some(GateOutcome::InForce));
    let events = story.peer_events();
    assert!(events.iter().all(|it| it.len() < 4096));
    (peers, events.len())
}

#[test]
fn peers_are_read_as_people_write_them() {
    for annotation in [
        "db:5432,cache.shop:6379",
        " db:5432, cache.shop:6379,\n",
        "db : 5432; cache.shop: 6379",
        "\u{feff}DB:5432\u{a0}Cache.Shop:6379",
        "- db:5432\r\n- cache.shop:6379\r\n",
        r#"["db:5432", 'cache.shop:6379']"#,
        "db.default.svc:5432\tcache.shop.svc.cluster.local.:6379",
        "db:5432,db.default:05432,cache.shop:6379",
    ] {
        let peers = ["db.default:5432", "cache.shop:6379"].map(String::from);
        assert_eq!(read(annotation), (peers.into(), 0), "{annotation:?}");
    }
    assert_eq!(read("db:sql db").0, ["db.default:sql", "db.default"]);
    assert_eq!(read(" \n"), (Vec::new(), 0));
}

#[test]
fn nothing_but_a_services_name_reaches_the_apiserver() {
    let seventeen = String::from_iter((1..=17).map(|n| format!("db:{n},")));
    for annotation in [
        "10.0.0.1:80",
        "db.example.com:443",
        "db-0.db.shop.svc:5432",
        "http://db:80/",
        "../secrets/key",
        "db?watch=1:80",
        "db..shop",
        "-db",
        "db:65536",
        "db:-1",
        "db:",
        ":80",
        "dé:80",
        &"d".repeat(64),
        &seventeen,
        &"db,".repeat(80_000),
        &"\u{1}é".repeat(80_000),
    ] {
        assert_eq!(read(annotation), (Vec::new(), 1), "{annotation:.40}");
    }
}
