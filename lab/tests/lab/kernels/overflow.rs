use anyhow::Result;
use lab::{Lab, wait_until};

use super::{BPF_TIERS, events, inspection, lost, trace};

/// Several times what the smallest ring holds.
const ADDRESSES: usize = 250;
/// So that none of them has enough addresses to count as a flood.
const NAMESPACES: usize = 5;

pub fn every_event_is_delivered_or_counted(lab: &Lab) -> Result<()> {
    let batch: String = (1..=ADDRESSES / NAMESPACES)
        .map(|n| format!("address add 10.9.0.{n}/32 dev lo\n"))
        .collect();
    lab.write_file("/run/flood", 0o644, batch)?;
    for tier in BPF_TIERS {
        let names: Vec<_> = (0..NAMESPACES).map(|n| format!("{tier}-{n}")).collect();
        for name in &names {
            lab.run(&["ip", "netns", "add", name])?;
        }
        let mut trace = trace(lab, tier, &["--ring-size", "4"])?;

        trace.signal(libc::SIGSTOP)?;
        for name in &names {
            lab.run(&["ip", "-netns", name, "-batch", "/run/flood"])?;
        }
        trace.signal(libc::SIGCONT)?;
        let delivered = || events(&trace, "addressAdded").len();
        wait_until("every event to be accounted for", || {
            Ok(delivered() + lost(&trace, "ring") >= ADDRESSES)
        })?;

        let (delivered, dropped) = (delivered(), lost(&trace, "ring"));
        assert!(
            delivered > 0 && dropped > 0,
            "{tier}: the ring did not overflow"
        );
        assert_eq!(delivered + dropped, ADDRESSES, "{tier}");
        let counters = inspection::counters(lab)?;
        assert_eq!(
            [&counters["events"], &counters["ring_drops"]],
            [delivered, dropped],
            "{tier}"
        );

        lab.run(&[
            "ip",
            "-netns",
            &names[0],
            "address",
            "add",
            "10.9.1.1/32",
            "dev",
            "lo",
        ])?;
        trace.wait_line("an event after the overflow", |event| {
            event["address"] == "10.9.1.1"
        })?;
        assert!(trace.stop()?.success());
        inspection::wait_until_unloaded(lab)?;
    }
    Ok(())
}
