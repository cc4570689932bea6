//! What the daemon says happened: verdicts, their causes, Events, and the fleet from outside.

mod audit;
mod causes;
mod fleet;
mod outages;
mod problems;
mod without_root;
mod witnesses;

use anyhow::{Result, ensure};
use lab::{
    DAEMON_ROLE, Lab, Pod, PodSpec, STATIC_PODS, ScriptedCni, Step, millis, wait_for, wait_until,
};
use serde_json::{Value, json};
use tools::chart::items;

use crate::scene::Scene;

/// A static pod, which goes when this drops.
pub struct StaticPod<'a>(&'a Lab, String);

impl Drop for StaticPod<'_> {
    fn drop(&mut self) {
        if let Err(error) = self.0.remove_file(&self.1) {
            eprintln!("cannot remove the static pod: {error:#}");
        }
    }
}

impl<'a> Scene<'a> {
    /// The pod's sandboxes, oldest first.
    pub fn explain(&self, pod: &str) -> Result<Vec<Value>> {
        Ok(serde_json::from_value(
            self.daemon.json(&["explain", pod, "-n", &self.name])?,
        )?)
    }

    fn wait_verdict(&self, pod: &str) -> Result<Value> {
        wait_for(&format!("a verdict on {pod}"), || {
            Ok(self
                .explain(pod)?
                .pop()
                .filter(|it| it["cause"] != "pending"))
        })
    }

    fn expect_late(&self, pod: &str, cause: &str) -> Result<()> {
        let start = self.wait_verdict(pod)?;
        ensure!(
            start["verdict"] == "late" && start["cause"] == cause,
            "not {cause}: {start:#}"
        );
        Ok(())
    }

    pub fn describe(&self, pod: &str) -> Result<String> {
        self.lab
            .kubectl(&["describe", "pod", pod, "-n", &self.name])
    }

    pub fn wait_event(&self, pod: &str, reason: &str) -> Result<()> {
        wait_until(&format!("the Event {reason}"), || {
            Ok(self.describe(pod)?.contains(reason))
        })
    }

    /// A quota keeps kubelet from making its mirror pod, or any other pod from being created.
    pub fn unmirrored_pod(&self, name: &str) -> Result<StaticPod<'a>> {
        let quota = self.path("resourcequotas/no-pods");
        let no_pods =
            json!({"apiVersion": "v1", "kind": "ResourceQuota", "spec": {"hard": {"pods": 0}}});
        self.lab.api().apply(&quota, &no_pods)?;
        wait_until("the quota", || {
            Ok(self.lab.api().get(&quota)?["status"]["used"].is_object())
        })?;
        let manifest = format!("{STATIC_PODS}/{name}.json");
        let spec = PodSpec::new(name)
            .held()
            .merge(json!({"metadata": {"namespace": self.name}}));
        self.lab.write_file(&manifest, 0o644, spec.0.to_string())?;
        Ok(StaticPod(self.lab, manifest))
    }

    pub fn allow_pods(&self) -> Result<()> {
        self.lab.api().delete(&self.path("resourcequotas/no-pods"))
    }

    /// The pods that have one of the daemon's Events.
    fn warned(&self) -> Result<Vec<String>> {
        let events = self
            .lab
            .api()
            .list(&self.path("events?fieldSelector=source%3Dpodip-observer"))?;
        let names = events
            .iter()
            .filter_map(|it| it["involvedObject"]["name"].as_str());
        let mut names: Vec<_> = names.map(String::from).collect();
        names.sort();
        Ok(names)
    }
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn verdicts_agree_with_each_pods_own_clock_and_with_the_metric() -> Result<()> {
    let scene = Scene::new("verdicts", &["--write-qps=1", "--write-burst=1"])?;
    let _rules = lab::Rules::in_webhook(scene.lab)?;
    let mut names: Vec<_> = (0..12).map(|n| format!("web-{n}")).collect();
    names.sort();
    names
        .iter()
        .try_for_each(|name| scene.create(PodSpec::new(name).held()).map(drop))?;
    let mut margins = Vec::new();
    for name in &names {
        let own = scene.own_view(name)?;
        let shown = scene.wait_first(name, "show its IPs", |pod| pod.ips() == own.ips)?;
        margins.push(millis(shown.at, own.first_instruction));
        scene.wait_verdict(name)?;
    }
    scene.empty()?;

    let mut late = Vec::new();
    for (name, margin) in names.iter().zip(margins) {
        let start = scene.wait_verdict(name)?;
        tools::progress(format_args!(
            "{name}: {margin:.0} ms by its own clock; {} {}",
            start["verdict"], start["marginMs"]
        ));
        if margin.abs() > 200.0 {
            assert_eq!(
                start["verdict"],
                if margin > 0.0 { "early" } else { "late" },
                "{start:#}"
            );
        }
        if margin < -2000.0 {
            assert_eq!(start["cause"], "write-limit", "{start:#}");
        }
        late.extend((start["verdict"] == "late").then(|| name.clone()));
    }
    assert!(
        !late.is_empty(),
        "no pod was late, so this run proves nothing"
    );
    let all = scene.daemon.json(&["explain", "--all"])?;
    for verdict in ["early", "late"] {
        let explained = items(&all).filter(|it| it["verdict"] == verdict).count();
        assert_eq!(
            scene
                .daemon
                .metric("starts_total", &[("verdict", verdict)])?,
            explained as f64
        );
    }
    wait_until("an Event for each late pod, and no other", || {
        Ok(scene.warned()? == late)
    })?;

    let story = tools::run(&mut scene.daemon.command(&[
        "explain",
        &format!("{}/{}", scene.name, late[late.len() - 1]),
    ]))?;
    tools::progress(&story);
    assert!(
        ["the app started", "ended: ", "Verdict: late by ", "Cure: "]
            .iter()
            .all(|it| story.contains(it))
    );
    let unknown = scene
        .daemon
        .command(&["explain", "default/nobody"])
        .output()?;
    assert_eq!(unknown.status.code(), Some(1));
    assert!(String::from_utf8(unknown.stderr)?.contains("ever seen here"));
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn each_sandbox_is_explained_and_only_a_conflict_gets_an_event() -> Result<()> {
    let cni = Lab::shared()?.scripted_cni()?;
    let scene = Scene::new("sandboxes", &[])?;
    // The set-up outlasts the write and nothing erases the IP, so it is early at any speed.
    let _rules = lab::Rules::in_webhook(scene.lab)?;
    cni.pause("web", Step::AfterAddress, "")?;
    scene.create(PodSpec::new("web"))?;
    scene.wait_first("web", "show an IP", Pod::has_ip)?;
    cni.go_on("web", Step::AfterAddress, "sleep 1")?;
    assert_eq!(scene.wait_verdict("web")?["verdict"], "early");
    let first = scene.wait_first("web", "run", Pod::is_running)?.pod;
    assert_eq!(scene.warned()?, [""; 0]);

    cni.on(
        "thief",
        Step::BeforeAddress,
        &ScriptedCni::handing_out(&first.ips()),
    )?;
    scene.create(PodSpec::new("thief"))?;
    scene.wait_event("web", "PodIPConflict")?;
    scene.wait_event("thief", "PodIPConflict")?;

    scene.kill_sandbox("web")?;
    wait_until("a second sandbox", || Ok(scene.explain("web")?.len() == 2))?;
    assert_eq!(
        scene.explain("web")?[0]["sandboxId"],
        first.receipt_sandbox().unwrap_or_default()
    );
    Ok(())
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn without_the_right_to_create_events_pods_are_published_all_the_same() -> Result<()> {
    let scene = Scene::new("no-events", &["--write-qps=1", "--write-burst=1"])?;
    let mut rules = scene.lab.api().get(DAEMON_ROLE)?["rules"].take();
    (rules.as_array_mut().into_iter())
        .for_each(|rules| rules.retain(|it| it["resources"][0] != "events"));
    scene
        .lab
        .api()
        .patch(DAEMON_ROLE, &json!({"rules": rules}))?;
    causes::start_unseen(&scene, "late")?;
    scene.wait_metric("events_total", &[("outcome", "failed")], 1)?;
    scene.start(PodSpec::new("next").held())?;
    assert_eq!(scene.daemon.json(&["status"])?["problems"], json!([]));
    Ok(())
}
