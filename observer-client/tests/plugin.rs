//! The plugin's binary, as far as it gets without a cluster.

use std::process::Command;

#[test]
fn a_mistake_on_the_command_line_is_named() {
    for (line, cause) in [
        ("status", "--node"),
        ("explain web db", "name one pod"),
        ("explain web", "no kubeconfig"),
        ("explain web --as-group=ops", "--as"),
        ("verify --singles=0 --burst=0 --hooks=0", "nothing to try"),
        ("verify --burst=101", "0..=100"),
        ("cleanup", "--all-nodes"),
        ("cleanup --only-gate", "--all-nodes"),
    ] {
        let output = Command::new(env!("CARGO_BIN_EXE_kubectl-podip_observer"))
            .args(line.split(' '))
            .env_clear()
            .env("HOME", env!("CARGO_TARGET_TMPDIR"))
            .output()
            .unwrap();
        let complaint = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(2), "{line}");
        assert!(complaint.contains(cause), "{line}: {complaint}");
    }
}
