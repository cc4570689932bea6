//! The gate reads kube-router's evidence from iptables-legacy, whose filter table comes only whole.

use anyhow::Result;
use lab::engines::Iptables;
use lab::usage::Usage;
use lab::{Daemon, Lab, Options, PodSpec};

/// The kernel keeps each in 440 bytes, so together they are just under the limit of 16 MiB.
const RULES: usize = 38_000;

#[test]
#[ignore = "needs root: run cargo xtask test --kernels"]
fn full_matrix_the_largest_filter_table_fits_in_48_mib() -> Result<()> {
    let lab = Lab::start(Options::default())?;
    let comment = "x".repeat(120);
    let jump = format!("-A CROWD -s 10.9.0.1 -m comment --comment {comment} -j EMPTY\n");
    let (file, jumps) = (lab.path("rules"), jump.repeat(RULES));
    tools::write(
        &file,
        format!("*filter\n:CROWD -\n:EMPTY -\n{jumps}COMMIT\n"),
    )?;
    Iptables::Legacy.run(&lab, &format!("iptables-restore {}", file.display()))?;

    let flags = [
        "--gate=on",
        "--gate-engine=kube-router",
        "--gate-timeout=3s",
    ];
    let daemon = Daemon::start(&lab, &flags)?;
    daemon.wait_gate("holding")?;
    let pods = lab.namespace("firewall")?;
    pods.run(PodSpec::new("held"))?;

    let peak = Usage::of(&lab, daemon.pid()?)?.peak_mib;
    tools::progress(format_args!("{RULES} rules: peak {peak:.1} MiB resident"));
    assert!(peak > 25.0, "it has not read the table");
    assert!(peak < 48.0);
    Ok(())
}
