//! Peers that cannot be reached delay only the pod that names them, and strict refuses nobody.

use anyhow::{Context, Result, ensure};
use lab::engines::{Database, Engine};
use lab::{Lab, Pod, PodSpec, wait_for};
use serde_json::{Value, json};
use tools::chart::items;
use tools::progress;

use super::{install, start_lab, strict};

#[test]
#[ignore = "needs root: run cargo xtask test --kernels"]
fn full_matrix_each_pod_starts_and_hears_if_it_waited_in_vain() -> Result<()> {
    let lab = &start_lab()?;
    let _engines = Engine::KubeRouter.start(lab)?;
    let release = install(lab, strict())?;
    let database = Database::start(lab, &[lab.second_node()?])?;
    database.admit_only_clients()?;
    let pods = &database.pods;
    pods.expose("down", json!({}))?;
    database.wait_serving("down", 1)?;
    database.expose_unreachable("huge", 1000)?;
    create_stateful_set(lab, &database)?;

    let client = |name| PodSpec::new(name).label("role", "client").on(lab);
    pods.create(client("of-down").awaiting("down"))?;
    pods.create(client("of-huge").awaiting("huge"))?;
    pods.create(PodSpec::new("forbidden").on(lab).awaiting("db"))?;
    pods.create(client("neighbour").awaiting("db"))?;

    let huge = [&["too-many"][..], &["timed-out"; 16]].concat();
    for (pod, outcomes) in [
        ("of-down", &["timed-out"][..]),
        ("of-huge", &huge),
        ("forbidden", &["timed-out"]),
        ("neighbour", &["accepted"]),
        ("ring-0", &["no-endpoint"]),
        ("ring-1", &["no-endpoint"]),
    ] {
        pods.wait_first(pod, "run", Pod::is_running)?;
        let line: Value = wait_for("the pod's line in the record", || {
            let log = release.kubectl(&[
                "logs",
                "--tail=-1",
                "-l",
                "app.kubernetes.io/name=podip-observer",
            ])?;
            let is_it = |it: &&str| it.contains(&format!(r#""name":"{pod}","#));
            Ok(log
                .lines()
                .find(is_it)
                .map(serde_json::from_str)
                .transpose()?)
        })?;
        let waited = items(&line["peers"]).filter_map(|it| it["waitedMs"].as_u64());
        let waited = waited.max().context("no peers")?;
        progress(format_args!(
            "{pod}: held {} ms, {waited} for peers",
            line["heldMs"]
        ));
        assert_eq!(line["gate"], "in-force");
        assert_eq!(
            Vec::from_iter(items(&line["peers"]).map(|it| it["outcome"].clone())),
            outcomes
        );
    }

    let warned = wait_for("three Events", || {
        let events = lab
            .api()
            .list(&pods.path("events?fieldSelector=reason=PeersNotReached"))?;
        let names = events
            .iter()
            .map(|it| it["involvedObject"]["name"].to_string());
        let names = std::collections::BTreeSet::from_iter(names);
        Ok(Some(Vec::from_iter(names)).filter(|it| it.len() >= 3))
    })?;
    assert_eq!(warned, [r#""forbidden""#, r#""of-down""#, r#""of-huge""#]);
    let events = lab.api().get(&pods.path("events"))?.to_string();
    ensure!(!events.contains("FailedCreatePodSandBox"), "{events}");
    tools::run(lab.command(lab.daemon_binary()?).arg("fleet")).map(drop)
}

/// Its pods start together and are never ready, yet the Service publishes their addresses.
fn create_stateful_set(lab: &Lab, database: &Database) -> Result<()> {
    let (pods, labels) = (&database.pods, json!({"app": "ring"}));
    let service = json!({"metadata": {"name": "ring"}, "spec": {
        "clusterIP": "None",
        "publishNotReadyAddresses": true,
        "selector": labels,
        "ports": [{"port": 7000}],
    }});
    lab.api().create(&pods.path("services"), &service)?;
    let member = PodSpec::new("ring").label("app", "ring").on(lab);
    let member = member.container(json!({"readinessProbe": {"tcpSocket": {"port": 7000}}}));
    let template = member.awaiting("ring:7000").0;
    let set = json!({"metadata": {"name": "ring"}, "spec": {
        "serviceName": "ring",
        "replicas": 2,
        "podManagementPolicy": "Parallel",
        "selector": {"matchLabels": labels},
        "template": {"metadata": template["metadata"], "spec": template["spec"]},
    }});
    let sets = format!("/apis/apps/v1/namespaces/{}/statefulsets", pods.name);
    lab.api().create(&sets, &set).map(drop)
}
