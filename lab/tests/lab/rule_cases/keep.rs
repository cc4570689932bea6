//! The rule that keeps a claim's IPs.

use anyhow::Result;
use lab::{CLAIM, Pod, merge};
use serde_json::{Value, json};

use super::bench::{Bench, EARLY, NONE, OLD, OTHER, Status, claim};
use crate::kubelet_writes::ip_fields;

pub fn a_status_that_undoes_the_claim_loses(bench: &Bench) -> Result<()> {
    let new = Status::new;
    let announced = || new().sandbox("True", Some(2));
    let running = || announced().started(0, "running");
    let killed = || new().started(0, "terminated");
    let one_old = &[EARLY[0], OLD[1]][..];
    // The stored status and its progress, the claimed IPs, kubelet's status and its progress.
    for (case, before, progress, ips, written, next) in [
        ("no IP yet", new(), 0, EARLY, new(), 0),
        ("one family", new(), 0, &EARLY[..1], new(), 0),
        (
            "an announcement again",
            announced(),
            0,
            EARLY,
            announced(),
            0,
        ),
        ("the old IPs", killed(), 2, EARLY, killed().ips(OLD), 2),
        (
            "one of the old IPs",
            killed(),
            2,
            EARLY,
            killed().ips(one_old),
            2,
        ),
        (
            "Ready with the old IPs",
            running(),
            2,
            EARLY,
            running().ready().ips(OLD),
            2,
        ),
        (
            "a write that was held up",
            new(),
            0,
            EARLY,
            killed().ips(OLD),
            2,
        ),
        (
            "a crash loop",
            new().waiting("CrashLoopBackOff"),
            1,
            EARLY,
            new().ips(OLD),
            0,
        ),
        ("released IPs", killed(), 2, NONE, killed().ips(OLD), 2),
        (
            "released IPs, announced",
            running(),
            2,
            NONE,
            running().ips(OLD),
            2,
        ),
    ] {
        let pod = bench.claimed(&before.ips(ips), &claim("Claimed", ips, progress, 3))?;
        let after = bench.write(&pod, &written)?;
        assert_eq!(after.ips(), ips, "{case}");
        assert_eq!(
            after["status"]["podIP"].as_str(),
            ips.first().copied(),
            "{case}"
        );
        assert!(!after.is_ready(), "{case}");
        let spent = claim("Claimed", ips, next, 2);
        assert_eq!(
            after.condition(CLAIM)["message"],
            spent["message"],
            "{case}"
        );
    }

    let slow_to_go = json!({"spec": {"terminationGracePeriodSeconds": 300}});
    let huge = json!({"metadata": {"annotations": {"notes": "x".repeat(250_000)}}});
    for changes in [slow_to_go, huge] {
        let is_deleting = changes["spec"].is_object();
        let pod = bench.pod(changes, &new().ips(EARLY), &claim("Claimed", EARLY, 0, 3))?;
        if is_deleting {
            bench.pods.delete(pod.name())?;
        }
        assert_eq!(bench.write(&pod, &new())?.ips(), EARLY);
    }
    Ok(())
}

pub fn any_other_status_wins(bench: &Bench) -> Result<()> {
    let new = Status::new;
    let running = |restarts| new().sandbox("True", Some(2)).started(restarts, "running");
    let (early, open) = (|| new().ips(EARLY), || claim("Claimed", EARLY, 0, 3));
    let taken_back = claim("Claimed", NONE, 2, 3);
    let malformed = |message: &str| json!({"type": CLAIM, "status": "True", "message": message});
    let head = format!("sandbox=s ips={} replaced=", EARLY.join(","));
    for (case, before, claim, written) in [
        (
            "the claimed IPs",
            early(),
            open(),
            running(0).ready().ips(EARLY),
        ),
        (
            "another sandbox's IPs",
            early(),
            open(),
            running(0).ready().ips(OTHER),
        ),
        (
            "a finished pod",
            early(),
            open(),
            new().with(json!({"phase": "Failed"})),
        ),
        ("a closed claim", running(0).ips(EARLY), open(), new()),
        (
            "a failed pull",
            early().waiting("ErrImagePull"),
            open(),
            new(),
        ),
        ("no keeps", early(), claim("Renewed", EARLY, 0, 0), new()),
        ("a claim on other IPs", new().ips(OTHER), open(), new()),
        ("no claim", early(), Value::Null, new()),
        (
            "released IPs in a new sandbox",
            running(0),
            taken_back.clone(),
            running(1).ips(OLD),
        ),
        ("no IP after released ones", running(0), taken_back, new()),
        (
            "no message",
            early(),
            json!({"type": CLAIM, "status": "True"}),
            new(),
        ),
        ("a cut message", early(), malformed(&head), new()),
        (
            "endless keeps",
            early(),
            malformed(&format!("{head} progress=0 keeps=99")),
            new(),
        ),
        (
            "keeps in words",
            early(),
            malformed(&format!("{head} progress=0 keeps=two")),
            new(),
        ),
        (
            "a trial that is stored",
            early(),
            claim("Trial", OTHER, 0, 3),
            new(),
        ),
    ] {
        let pod = bench.claimed(&before, &claim)?;
        let after = bench.write(&pod, &written)?;
        let sent = Pod(json!({"status": written.0}));
        assert_eq!(
            (after.ips(), after.is_ready()),
            (sent.ips(), sent.is_ready()),
            "{case}"
        );
        assert_eq!(after.condition(CLAIM), pod.condition(CLAIM), "{case}");
    }

    let pod = bench.claimed(&early(), &open())?;
    let path = bench.pods.path(&format!("pods/{}/status", pod.name()));
    let by_admin = bench
        .lab
        .api()
        .patch(&path, &json!({"status": ip_fields(NONE)}))?;
    assert!(!Pod(by_admin).has_ip());
    Ok(())
}

pub fn a_claim_lapses_unless_kubelet_only_repeats_itself(bench: &Bench) -> Result<()> {
    let new = Status::new;
    // After the rule has been at it, a condition that is false has no time.
    let (kept, rebooted) = (new().sandbox("False", None), new().sandbox("False", None));
    let announced = |minute| new().sandbox("True", Some(minute));
    for (case, reason, before, written, is_free) in [
        (
            "a claim that was never renewed",
            "Claimed",
            &kept,
            new(),
            false,
        ),
        ("a repeat", "Renewed", &kept, new(), true),
        (
            "a repeated announcement",
            "Renewed",
            &announced(2),
            announced(2),
            true,
        ),
        ("a reboot", "Renewed", &kept, rebooted, false),
        ("a lost sandbox", "Renewed", &announced(2), new(), false),
        (
            "another sandbox",
            "Renewed",
            &announced(2),
            announced(3),
            false,
        ),
        (
            "another reason",
            "Renewed",
            &kept,
            new().waiting("PodInitializing"),
            false,
        ),
    ] {
        let pod = bench.claimed(&before.clone().ips(EARLY), &claim(reason, EARLY, 0, 3))?;
        let versions: Result<Vec<_>> = (0..4).map(|_| bench.write(&pod, &written)).collect();
        let versions = versions?;
        let shown = Vec::from_iter(versions.iter().map(Pod::has_ip));
        assert_eq!(shown, [true, true, true, is_free], "{case}");
        let is_stored_again = versions[1]["metadata"] != versions[2]["metadata"];
        assert_eq!(is_stored_again, !is_free, "{case}");
    }
    Ok(())
}

pub fn the_first_status_and_an_announcement_spend_no_keep(bench: &Bench) -> Result<()> {
    let scheduled = Status(json!({"phase": "Pending", "conditions": []}));
    let (first, announced) = (Status::new(), Status::new().sandbox("True", Some(2)));
    let annotated = json!({"metadata": {"annotations": {"cni.projectcalico.org/podIP": EARLY[0]}}});
    for (before, written) in [
        (&scheduled, &first),
        (&scheduled, &announced),
        (&first, &announced),
    ] {
        let last_keep = claim("Renewed", EARLY, 0, 1);
        let pod = bench.pod(annotated.clone(), &before.clone().ips(EARLY), &last_keep)?;
        let after = bench.write(&pod, written)?;
        assert_eq!(after.ips(), EARLY);
        assert_eq!(after.condition(CLAIM)["message"], last_keep["message"]);
        assert_eq!(after.condition(CLAIM)["reason"], "Claimed");
        assert_eq!(
            after["metadata"]["annotations"],
            pod["metadata"]["annotations"]
        );

        assert!(bench.write(&pod, written)?.has_ip());
        assert!(!bench.write(&pod, written)?.has_ip());
    }
    Ok(())
}

pub fn annotations_go_with_the_last_keep(bench: &Bench) -> Result<()> {
    let others = json!({"vpc.amazonaws.com/pod-ips": OTHER[0], "owner": "web-team"});
    let mut all = json!({"cni.projectcalico.org/podIP": EARLY[1], "cni.projectcalico.org/podIPs": EARLY.join(",")});
    merge(&mut all, &others);
    let annotated = json!({"metadata": {"annotations": all}});
    let early = Status::new().ips(EARLY);
    let pod = bench.pod(annotated, &early, &claim("Claimed", EARLY, 0, 2))?;
    for left in [all, others] {
        let after = bench.write(&pod, &Status::new())?;
        assert!(after.has_ip());
        assert_eq!(after["metadata"]["annotations"], left);
    }
    Ok(())
}
