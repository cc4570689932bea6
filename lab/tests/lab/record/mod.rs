//! The record in the daemon's log, read as the manual says.

mod manual;
mod restarts;

use std::time::SystemTime;

use anyhow::{Context, Result};
use lab::{PodSpec, parse_time, wait_until};
use serde_json::json;

use self::manual::{Manual, PAGE};
use crate::scene::Scene;

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_default_daemons_log_tells_who_had_an_ip_in_the_documented_fields() -> Result<()> {
    let mut scene = Scene::new("record", &[])?;
    let before = SystemTime::now();
    let pod = scene.run(PodSpec::new("web"))?;
    let running_at = SystemTime::now();
    let has_line = |event: &str| {
        let is_it = |line: &str| line.contains(pod.uid()) && line.contains(event);
        wait_until(event, || Ok(scene.daemon.log().lines().any(is_it)))
    };
    has_line(r#""event":"start""#)?;
    scene.delete("web")?;
    has_line(r#""event":"end""#)?;
    scene.daemon.stop()?;

    let log = scene.daemon.log();
    let manual = Manual::gather(scene.lab, &log)?;
    for ip in pod.ips() {
        let owners = manual.owners(&ip, running_at)?;
        assert_eq!(owners.len(), 1, "{log}");
        assert_eq!(
            [&owners[0]["uid"], &owners[0]["seen"]],
            [&json!(pod.uid()), &json!(true)]
        );
        assert!(manual.owners(&ip, before)?.is_empty());
        assert!(manual.owners(&ip, SystemTime::now())?.is_empty());
    }

    let lines = manual.read("record.jsonl")?;
    let end = lines
        .iter()
        .rfind(|it| it["uid"] == pod.uid())
        .context("no line")?;
    tools::progress(end);
    assert_eq!(
        [&end["gate"], &end["gateMode"], &end["endedBy"]],
        ["off", "off", "del"]
    );
    assert!(parse_time(&end["assignedAt"])? > before);
    let tables = PAGE.split_once("## Fields").context("no fields")?.1;
    let cells = tables
        .lines()
        .filter_map(|row| row.strip_prefix("| `")?.split_once("` |"));
    let mut documented = Vec::from_iter(cells.flat_map(|(names, _)| names.split("`, `")));
    let mut written = Vec::from_iter(end.as_object().context("no object")?.keys());
    documented.sort();
    written.sort();
    assert_eq!(written, documented);
    assert_eq!(lines.last().context("no line")?["event"], "stopping");

    let reasons = |log: &str| {
        let gaps = Manual::gather(scene.lab, log)?.gaps()?;
        anyhow::Ok(Vec::from_iter(gaps.iter().map(|it| it["why"].clone())))
    };
    assert_eq!(reasons(&log.repeat(2))?, ["no daemon"]);
    let second_lost = log.replace(r#""sequence":2,"#, "\n");
    assert_eq!(reasons(&second_lost)?, ["no daemon", "lines lost"]);
    let clock_set = log.replacen(r#""clockStepSeconds":0"#, r#""clockStepSeconds":60"#, 1);
    assert_eq!(reasons(&clock_set)?, ["no daemon", "clock set"]);
    Ok(())
}
