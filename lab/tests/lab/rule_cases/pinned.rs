//! What a strict gate's rules make of a pinned claim.

use anyhow::{Result, ensure};
use lab::CLAIM;

use super::bench::{Bench, EARLY, NONE, OLD, OTHER, Status, claim};

/// With the keep rule as a policy, the write is mended. Without it, it is denied.
pub fn a_pinned_ip_outlasts_any_number_of_writes(bench: &Bench, is_mended: bool) -> Result<()> {
    let killed = || Status::new().started(0, "terminated");
    let pod = bench.claimed(&Status::new().ips(EARLY), &claim("Pinned", EARLY, 0, 3))?;
    let announced = Status::new().sandbox("True", Some(2));
    for status in [
        Status::new(),
        announced,
        Status::new(),
        killed().ips(OLD),
        killed(),
    ] {
        match bench.write(&pod, &status) {
            Ok(_) => ensure!(is_mended),
            Err(error) => ensure!(
                !is_mended && error.to_string().contains("backstop"),
                "{error}"
            ),
        }
        let stored = bench.pods.get(pod.name())?;
        ensure!(stored.ips() == EARLY && stored.condition(CLAIM)["reason"] == "Pinned");
    }
    Ok(())
}

pub fn the_backstop_denies_nothing_else(bench: &Bench) -> Result<()> {
    let new = Status::new;
    let failed = new().with(serde_json::json!({"phase": "Failed"}));
    let mut taken_back = claim("Pinned", NONE, 0, 0);
    taken_back["status"] = "False".into();
    for (stored, claim, written, ips) in [
        (new().ips(EARLY), claim("Claimed", EARLY, 0, 0), new(), NONE),
        (
            new().ips(EARLY),
            claim("Pinned", EARLY, 0, 3),
            new().ips(OTHER),
            OTHER,
        ),
        (new().ips(EARLY), claim("Pinned", EARLY, 0, 3), failed, NONE),
        (
            new().started(0, "running").ips(EARLY),
            claim("Pinned", EARLY, 0, 3),
            new(),
            NONE,
        ),
        (new(), taken_back, new().ips(OLD), OLD),
    ] {
        let pod = bench.claimed(&stored, &claim)?;
        ensure!(bench.write(&pod, &written)?.ips() == ips, "{claim}");
    }
    Ok(())
}

/// Once the gate is turned down.
pub fn a_pinned_claim_lapses(bench: &Bench) -> Result<()> {
    let pod = bench.claimed(&Status::new().ips(EARLY), &claim("Pinned", EARLY, 0, 3))?;
    for ips in [EARLY, EARLY, EARLY, NONE] {
        ensure!(bench.write(&pod, &Status::new())?.ips() == ips);
    }
    Ok(())
}
