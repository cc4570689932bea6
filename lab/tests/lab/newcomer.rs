//! The README's first command, on the kind of machine that most people have.

use std::env;

use anyhow::{Result, ensure};

/// What a task might leave behind. Kernel threads come and go by themselves, and systemd makes
/// `system.slice` for its first unit. A pipeline would show up among the processes.
const TRACES: &str = r#"traces() {
    find /sys/fs/cgroup -type d ! -name system.slice | sort
    cat /sys/fs/cgroup/cgroup.subtree_control /proc/self/mounts
    ls -A /tmp; ip -brief link
    readlink /proc/[0-9]*/exe
}"#;

#[test]
#[ignore = "needs root: run cargo xtask test --kernels"]
fn full_matrix_the_demo_runs_on_cgroup_v2_under_systemd_and_leaves_nothing() -> Result<()> {
    // The guest has no network, and would take hours to compile.
    tools::run(
        tools::cargo()
            .args(["xtask", "demo"])
            .env_remove("LAB_DAEMON"),
    )?;
    let variables = [
        "PATH",
        "HOME",
        "CARGO_HOME",
        "RUSTUP_HOME",
        "CARGO_TARGET_DIR",
        "XDG_CACHE_HOME",
    ];
    let exports: String = (variables.iter())
        .filter_map(|name| Some(format!("export {name}='{}'\n", env::var(name).ok()?)))
        .collect();
    let script = format!(
        r#"{exports}{TRACES}
        export LAB_PATIENCE=900 CARGO_NET_OFFLINE=true
        cd '{}'
        echo "init is $(cat /proc/1/comm), cgroups are $(stat -fc %T /sys/fs/cgroup)"
        traces > /run/before
        cargo xtask demo 2>&1; echo "the demo ended with $?"
        for _ in $(seq 30); do traces > /run/after; cmp -s /run/before /run/after && break; sleep 1; done
        diff /run/before /run/after && echo "nothing is left""#,
        tools::workspace().display()
    );

    let folder = tools::target_dir().join("newcomer");
    let console = lab::guest::run_under_systemd(&folder, script)?;
    for line in [
        "init is systemd, cgroups are cgroup2fs",
        "4 of 4 with.",
        "the demo ended with 0",
        "nothing is left",
    ] {
        ensure!(console.contains(line), "{line:?} is not in:\n{console}");
    }
    Ok(())
}
