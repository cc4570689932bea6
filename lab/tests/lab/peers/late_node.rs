//! The engine on the server's node hears of each client late.

use std::time::Duration;

use anyhow::{Result, ensure};
use lab::engines::{Database, Dial, Engine, SlowLink};
use lab::{Lab, PodSpec, metric, wait_until};
use serde_json::{Value, json};
use tools::progress;

use super::{install, start_lab, strict};
use crate::gate::dataplanes::start;

#[test]
#[ignore = "needs root: run cargo xtask test --kernels"]
fn full_matrix_first_attempts_pass_under_strict() -> Result<()> {
    let lab = &start_lab()?;
    first_attempts_pass_only_with_the_annotation(lab, strict(), &[lab.second_node()?])
}

#[test]
#[ignore = "needs root: run cargo xtask test --kernels"]
fn full_matrix_first_attempts_pass_with_no_engine_named_and_servers_on_both_nodes() -> Result<()> {
    let lab = &start_lab()?;
    first_attempts_pass_only_with_the_annotation(lab, json!({}), &[lab, lab.second_node()?])
}

fn first_attempts_pass_only_with_the_annotation(
    lab: &Lab,
    gate: Value,
    server_nodes: &[&Lab],
) -> Result<()> {
    let link = SlowLink::open(lab)?;
    let _engines = Engine::KubeRouter.start_with_late_node(lab, &link)?;
    let _release = install(lab, gate)?;
    let database = Database::start(lab, server_nodes)?;
    database.admit_only_clients()?;
    let mut outcomes = Vec::new();
    for delay in [500, 2000, 4000].map(Duration::from_millis) {
        link.set_delay(delay);
        let [with, without] = [Database::patient_client, Database::client].map(|client| {
            let rounds = [(10, 20), (0, 30)].into_iter();
            let failed = rounds.map(|(singles, burst)| {
                failures(&database, singles, burst, |name| client(&database, name))
            });
            failed.sum::<Result<usize>>()
        });
        let (with, without) = (with?, without?);
        progress(format_args!(
            "{delay:?} late: of 60 clients, {without} failed without the annotation, and {with} with it"
        ));
        outcomes.push((delay, without, with));
    }
    let is_cured = |(_, without, with): &(_, usize, usize)| *without > 0 && *with == 0;
    ensure!(outcomes.iter().all(is_cured), "{outcomes:?}");
    Ok(())
}

/// How many of the clients did not get through to every server at the first attempt.
fn failures(
    database: &Database,
    singles: usize,
    burst: usize,
    client: impl Fn(&str) -> PodSpec,
) -> Result<usize> {
    let names = start(&database.pods, singles, burst, client)?;
    let mut failed = 0;
    for name in &names {
        let dials = database.first_dials(name)?;
        failed += usize::from(dials.iter().any(|it| *it != Dial::FirstAttempt));
    }
    let clients = "pods?gracePeriodSeconds=0&labelSelector=role=client";
    database.lab.api().delete(&database.pods.path(clients))?;
    // The runtime keeps each ADD's result there until the DEL.
    let mut search = database.lab.command("grep");
    search.args(["-rqs", r#""K8S_POD_NAME","pod-"#, "/var/lib/cni/results"]);
    wait_until("the clients to go", || Ok(!search.status()?.success()))?;
    Ok(failed)
}

#[test]
#[ignore = "needs root: run cargo xtask test --kernels"]
fn full_matrix_a_burst_costs_the_apiserver_and_the_servers_little() -> Result<()> {
    let lab = &start_lab()?;
    let link = SlowLink::open(lab)?;
    let _engines = Engine::KubeRouter.start_with_late_node(lab, &link)?;
    let _release = install(lab, json!({}))?;
    let database = Database::start(lab, &[lab, lab.second_node()?])?;
    database.admit_only_clients()?;
    link.set_delay(Duration::from_millis(500));

    let requests = || {
        let page = lab.api().text("/metrics")?;
        let count = |verb, resource, scope| {
            let labels = [("verb", verb), ("resource", resource), ("scope", scope)];
            metric(&page, "apiserver_request_total", &labels).unwrap_or_default()
        };
        let lists = count("LIST", "endpointslices", "namespace");
        anyhow::Ok([count("GET", "services", "resource"), lists])
    };
    let before = requests()?;
    let names = start(&database.pods, 0, 110, |name| database.patient_client(name))?;
    let after = requests()?;
    let reads = [after[0] - before[0], after[1] - before[1]];

    let (mut failed, mut connections) = (0, Vec::new());
    for name in &names {
        failed += usize::from(database.first_dials(name)? != [Dial::FirstAttempt; 2]);
        let ip = database.pods.own_view(name)?.ips.remove(0);
        for server in &database.servers {
            // One is the client's own.
            connections.push(server.connections_from(&ip)?.saturating_sub(1));
        }
    }
    let (fewest, most) = (connections.iter().min(), connections.iter().max());
    progress(format_args!(
        "reads of the Service and of its slices: {reads:?}; connections for a pod and node: {fewest:?} to {most:?}; {failed} failed"
    ));
    ensure!(reads.iter().all(|it| (1.0..=3.0).contains(it)));
    ensure!(fewest >= Some(&1) && most <= Some(&3) && failed == 0);
    Ok(())
}
