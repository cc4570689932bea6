//! The netns path in a verbose sandbox status, whose JSON is no part of CRI proper.

use serde::Deserialize;

const MAX_PATH: usize = 4096;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Info {
    runtime_spec: Spec,
}

#[derive(Deserialize)]
struct Spec {
    linux: Linux,
}

#[derive(Deserialize)]
struct Linux {
    namespaces: Vec<Namespace>,
}

#[derive(Deserialize)]
struct Namespace {
    r#type: String,
    path: Option<String>,
}

pub fn netns_path(info: &str) -> Option<String> {
    let info: Info = serde_json::from_str(info).ok()?;
    let network = info
        .runtime_spec
        .linux
        .namespaces
        .into_iter()
        .find(|namespace| namespace.r#type == "network")?;
    network
        .path
        .filter(|path| path.starts_with('/') && path.len() <= MAX_PATH)
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, option, prelude::*, sample::Index};
    use serde_json::{Value, json};

    use super::*;

    const INFO: &str = r#"{"pid":7,"config":{"annotations":{"path":"/forged"}},"runtimeSpec":{"linux":{"namespaces":[{"type":"pid"},{"type":"network","path":"/var/run/netns/cni-1"}]}}}"#;

    #[test]
    fn finds_the_network_namespace() {
        assert_eq!(netns_path(INFO).as_deref(), Some("/var/run/netns/cni-1"));
        assert_eq!(netns_path(r#"{"runtimeSpec":null}"#), None);
    }

    #[test]
    fn a_pods_size_does_not_hide_the_path() {
        let info = INFO.replace("/forged", &r"\u003c".repeat(1 << 20));
        assert_eq!(netns_path(&info).as_deref(), Some("/var/run/netns/cni-1"));
    }

    #[test]
    fn refuses_endlessly_nested_input() {
        assert_eq!(
            netns_path(&format!(r#"{{"config":{}"#, "[".repeat(1 << 20))),
            None
        );
    }

    /// The pod's author chooses `forged`, and the runtime the rest.
    fn info(namespaces: &[Value], forged: &str) -> String {
        let spec = |namespaces| json!({"linux": {"namespaces": namespaces}});
        let forgery = json!([{"type": "network", "path": forged}]);
        let mut real = spec(json!(namespaces));
        real["annotations"] = json!({"linux": forgery.to_string(), forged: forged});
        json!({"config": {"runtimeSpec": spec(forgery)}, "runtimeSpec": real}).to_string()
    }

    /// With the path that it stands for. Linux takes paths of up to 4 KiB.
    fn network_namespace() -> impl Strategy<Value = (Value, Option<String>)> {
        let with_path = |path: &str| json!({"type": "network", "path": path});
        let long = |length: usize| "/".repeat(length);
        let usable =
            prop_oneof![9 => r#"/[a-z/"\\é ]{0,20}"#, 1 => (4090..=4096usize).prop_map(long)];
        let unusable = prop_oneof!["([a-z.][a-z/]{0,8})?", (4097..4100usize).prop_map(long)];
        prop_oneof![
            4 => usable.prop_map(move |path| (with_path(&path), Some(path))),
            2 => unusable.prop_map(move |path| (with_path(&path), None)),
            1 => Just((json!({"type": "network"}), None)),
        ]
    }

    proptest! {
        #[test]
        fn fuzz_only_a_whole_spec_gives_a_path_and_only_that_of_its_netns(
            others in vec(("pid|ipc|net|networks", option::of("/[a-z]{1,8}")), 0..4),
            network in option::weighted(0.9, network_namespace()),
            forged in r#"/[\[\]{}",:\\a/]{0,12}"#,
            place: Index,
            cut: Index,
        ) {
            let others = others.iter().map(|(kind, path)| json!({"type": kind, "path": path}));
            let mut namespaces = Vec::from_iter(others);
            let (network, path) = network.unzip();
            let place = place.index(namespaces.len() + 1);
            namespaces.splice(place..place, network);
            let info = info(&namespaces, &forged);
            prop_assert_eq!(netns_path(&info), path.flatten());
            prop_assert_eq!(netns_path(&info[..info.floor_char_boundary(cut.index(info.len()))]), None);
        }
    }
}
