//! The netns path in a verbose sandbox status, whose JSON is no part of CRI proper.

use serde::Deserialize;

/// A pod's annotations, at most 256 KiB, appear in it several times over.
const MAX_INFO: usize = 4 << 20;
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
    let info: Info =
        serde_json::from_str(Some(info).filter(|info| info.len() <= MAX_INFO)?).ok()?;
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
    use proptest::{prelude::*, sample::Index};

    use super::*;

    const INFO: &str = r#"{"pid":7,"config":{"annotations":{"path":"/forged"}},"runtimeSpec":{"linux":{"namespaces":[{"type":"pid"},{"type":"network","path":"/var/run/netns/cni-1"}]}}}"#;

    #[test]
    fn finds_the_network_namespace() {
        assert_eq!(netns_path(INFO).as_deref(), Some("/var/run/netns/cni-1"));
        assert_eq!(netns_path(r#"{"runtimeSpec":null}"#), None);
    }

    #[test]
    fn refuses_oversized_and_endlessly_nested_input() {
        assert_eq!(netns_path(&format!("{INFO}{}", " ".repeat(MAX_INFO))), None);
        assert_eq!(
            netns_path(&format!(r#"{{"config":{}"#, "[".repeat(1 << 20))),
            None
        );
    }

    proptest! {
        #[test]
        fn damaged_input_gives_an_absolute_path_or_none(place: Index, cut in 0..20usize, junk in r#"[\[\]{}",:\\a/0 ]{0,8}"#) {
            let mut info = INFO.to_owned();
            let start = place.index(info.len());
            info.replace_range(start..info.len().min(start + cut), &junk);
            prop_assert!(netns_path(&info).is_none_or(|path| path.starts_with('/') && path.len() < info.len()));
        }
    }
}
