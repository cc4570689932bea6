//! The plugin's binary, as far as it gets without a cluster.

use std::process::{Command, Output};

use serde_json::{Value, json};

fn run(line: &str) -> Output {
    Command::new(env!("CARGO_BIN_EXE_kubectl-podip_observer"))
        .args(line.split(' '))
        .env_clear()
        .env("HOME", env!("CARGO_TARGET_TMPDIR"))
        .output()
        .unwrap()
}

fn printed(line: &str, code: i32) -> String {
    let output = run(line);
    assert_eq!(output.status.code(), Some(code), "{line}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn a_mistake_on_the_command_line_is_named() {
    for (line, cause) in [
        ("status", "--node"),
        ("explain web db", "name one pod"),
        ("explain web", "no kubeconfig"),
        ("explain web --as-group=ops", "--as"),
        ("verify --singles=0 --burst=0 --hooks=0", "nothing to try"),
        ("verify --burst=101", "0..=100"),
        ("lookup web", "\"web\""),
        ("lookup 10.0.0.1 --wait=5s", "--node"),
        (
            "lookup 10.0.0.1 --node=a --wait=1e19 --timeout=1e19",
            "no kubeconfig",
        ),
        ("version", "no kubeconfig"),
        ("-n list verify --burst=101", "0..=100"),
        ("--context=a -nshop -A --as lookup list", "name a node"),
        ("--burst 1 status", "--burst"),
        ("--colour status", "--colour"),
        ("-n", "-n"),
        ("- status", "'-'"),
        ("cleanup", "--all-nodes"),
        ("cleanup --only-gate", "--all-nodes"),
    ] {
        let output = run(line);
        let complaint = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(2), "{line}");
        assert!(complaint.contains(cause), "{line}: {complaint}");
    }
}

#[test]
fn its_own_version_needs_no_cluster() {
    let flag = printed("--version", 0);
    let version = flag.split_whitespace().last().unwrap();
    let line = format!("Client Version: {version}\n");
    assert_eq!(printed("version --client", 0), line);
    assert_eq!(printed("version --client=true", 0), line);
    assert_eq!(printed("version", 2), line);
    for line in ["version --client -o json", "-ojson version --client"] {
        let object: Value = serde_json::from_str(&printed(line, 0)).unwrap();
        assert_eq!(object, json!({"clientVersion": {"version": version}}));
    }
}

#[test]
fn help_is_given_however_it_is_asked_for() {
    for line in ["help lookup", "lookup --help", "-n shop lookup -h"] {
        assert!(printed(line, 0).contains("Usage: kubectl podip-observer lookup"));
    }
}
