//! The binary as a CNI plugin, with no daemon to call.

use std::{
    io::Write,
    process::{Command, Stdio},
};

use serde_json::{Value, json};

const RESULT: &str = r#"{"ips": [{"address":"10.0.0.7/24"}],  "unknown": 1.50}"#;

fn config(version: &str, strict: bool) -> String {
    format!(
        r#"{{"cniVersion": "{version}", "type": "podip-observer", "socket": "/nowhere/gate.sock",
            "timeoutMs": 1, "strict": {strict}, "lenientNamespaces": ["kube-system"], "prevResult": {RESULT}}}"#
    )
}

/// Whether it succeeded, and what it printed.
fn call(changes: &[(&str, &str)], input: &[u8]) -> (bool, String) {
    let mut plugin = Command::new(env!("CARGO_BIN_EXE_podip-observer"))
        .envs([
            ("CNI_COMMAND", "ADD"),
            ("CNI_CONTAINERID", "abc"),
            ("CNI_NETNS", "/run/netns/a"),
            ("CNI_IFNAME", "eth0"),
            ("CNI_ARGS", "K8S_POD_NAMESPACE=shop;K8S_POD_NAME=web"),
        ])
        .envs(changes.iter().copied())
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    // It need not read all of it.
    let _ = plugin.stdin.take().unwrap().write_all(input);
    let output = plugin.wait_with_output().unwrap();
    (
        output.status.success(),
        String::from_utf8(output.stdout).unwrap(),
    )
}

fn error(changes: &[(&str, &str)], input: &[u8]) -> Value {
    let (has_succeeded, output) = call(changes, input);
    assert!(!has_succeeded, "{output}");
    serde_json::from_str(&output).unwrap()
}

#[test]
fn the_result_passes_unchanged_in_every_version_that_it_announces() {
    let announced: Value =
        serde_json::from_str(&call(&[("CNI_COMMAND", "VERSION")], b"").1).unwrap();
    assert_eq!(
        announced["supportedVersions"],
        json!(["0.3.0", "0.3.1", "0.4.0", "1.0.0", "1.1.0"])
    );
    for version in announced["supportedVersions"].as_array().unwrap() {
        let config = config(version.as_str().unwrap(), false);
        assert_eq!(call(&[], config.as_bytes()), (true, RESULT.into()));
    }
}

#[test]
fn all_but_add_succeeds_whatever_the_input() {
    for command in ["DEL", "CHECK", "STATUS", "GC"] {
        assert_eq!(
            call(&[("CNI_COMMAND", command)], b"\xff{"),
            (true, String::new())
        );
    }
}

#[test]
fn a_strict_entry_refuses_only_the_primary_interface_of_a_pod_that_is_not_lenient() {
    let config = config("1.0.0", true);
    let refusal = error(&[], config.as_bytes());
    assert_eq!(refusal["code"], 11);
    assert!(
        refusal["msg"]
            .as_str()
            .unwrap()
            .contains("/nowhere/gate.sock")
    );
    for change in [
        ("CNI_ARGS", "K8S_POD_NAMESPACE=kube-system;K8S_POD_NAME=dns"),
        ("CNI_ARGS", "IgnoreUnknown=1"),
        ("CNI_IFNAME", "net1"),
    ] {
        assert_eq!(call(&[change], config.as_bytes()), (true, RESULT.into()));
    }
}

#[test]
fn bad_input_gets_an_error_object() {
    let good = config("1.0.0", false);
    for (input, code) in [
        (config("0.2.0", false).into_bytes(), 1),
        (b"\xff".to_vec(), 5),
        (vec![b' '; 5 << 20], 5),
        (Vec::new(), 6),
        ("[".repeat(1 << 20).into_bytes(), 6),
        (good.replace("10.0.0.7", "ten").into_bytes(), 6),
        (
            good.replace(r#""timeoutMs": 1"#, r#""timeoutMs": -1"#)
                .into_bytes(),
            6,
        ),
        (good.replace("prevResult", "other").into_bytes(), 7),
    ] {
        assert_eq!(error(&[], &input)["code"], code);
    }
    for name in ["CNI_COMMAND", "CNI_CONTAINERID", "CNI_NETNS", "CNI_IFNAME"] {
        let error = error(&[(name, "")], good.as_bytes());
        assert!(
            error["code"] == 4 && error["msg"].as_str().unwrap().contains(name),
            "{error}"
        );
    }
}
