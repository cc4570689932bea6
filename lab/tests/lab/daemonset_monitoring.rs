//! The dashboard, the alerts and the metrics reference, against a Prometheus that scrapes the lab.

use std::collections::BTreeSet;
use std::fs;

use anyhow::{Context, Result, ensure};
use lab::{Lab, NODE_NAME, PodSpec, Process, deploy, wait_until};
use serde_json::{Value, json};
use tools::chart::items;

const ADDRESS: &str = "127.0.0.1:9090";

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn every_query_of_the_dashboard_and_the_alerts_finds_data() -> Result<()> {
    let lab = Lab::shared()?;
    let prometheus = Prometheus::start(lab)?;
    let _release = deploy::install(
        lab,
        &json!({"monitoring": {"dashboard": {"enabled": true}}}),
    )?;
    // Rates need a sample from before the events.
    prometheus.wait_for_data(&format!(
        r#"podip_observer_ready{{job="podip-observer",node="{NODE_NAME}"}} == 1"#
    ))?;

    let pods = lab.namespace("monitored")?;
    pods.create(PodSpec::new("early").held())?;
    pods.run(PodSpec::new("late").annotation("podip-observer/publish", "false"))?;
    pods.release("early")?;
    pods.wait_latest("early", "run", |pod| pod.is_running())?;
    let wrong = json!({"status": {"podIP": "10.9.9.9", "podIPs": [{"ip": "10.9.9.9"}]}});
    lab.api().patch(&pods.path("pods/early/status"), &wrong)?;
    prometheus
        .wait_for_data(r#"ALERTS{alertname="PodIPObserverDisagreement",alertstate="firing"}"#)?;

    let shipped = lab
        .api()
        .get("/api/v1/namespaces/kube-system/configmaps/podip-observer-dashboard")?;
    let dashboard: Value = serde_json::from_str(text(&shipped["data"]["podip-observer.json"])?)?;
    let targets: Vec<_> = items(&dashboard["panels"])
        .flat_map(|panel| items(&panel["targets"]))
        .collect();
    assert!(!targets.is_empty());
    for target in targets {
        let query = text(&target["expr"])?.replace("$__rate_interval", "5m");
        prometheus.wait_for_data(&query.replace("$node", NODE_NAME))?;
    }
    for variable in items(&dashboard["templating"]["list"]).filter(|it| it["type"] == "query") {
        let arguments = text(&variable["query"])?.strip_prefix("label_values(");
        let arguments = arguments.and_then(|it| it.strip_suffix(')')?.split_once(", "));
        let (metric, label) =
            arguments.context("a variable that is not label_values(METRIC, LABEL)")?;
        prometheus.wait_for_data(&format!(r#"{metric}{{{label}!=""}}"#))?;
    }

    // A healthy daemon sets off no other alert, so look at what each one reads.
    let groups = prometheus.get("rules")?;
    for rule in items(&groups["groups"]).flat_map(|group| items(&group["rules"])) {
        assert_eq!(rule["health"], "ok", "{rule}");
        assert_eq!(
            rule["state"] == "firing",
            rule["name"] == "PodIPObserverDisagreement",
            "{rule}"
        );
        let selectors = selectors(text(&rule["query"])?);
        assert!(!selectors.is_empty(), "{rule}");
        selectors
            .iter()
            .try_for_each(|selector| prometheus.wait_for_data(selector))?;
    }

    let families = prometheus.get("metadata")?;
    let families = families
        .as_object()
        .into_iter()
        .flat_map(|families| families.keys());
    let exported: BTreeSet<_> = families.map(|name| short(name)).collect();
    let page = fs::read_to_string(tools::workspace().join("docs/operations.md"))?;
    assert_eq!(
        exported,
        documented_metrics(&page),
        "exported, and in docs/operations.md"
    );
    Ok(())
}

fn text(value: &Value) -> Result<&str> {
    value
        .as_str()
        .with_context(|| format!("{value} is no string"))
}

/// The series selectors in a query, with their label matchers.
fn selectors(query: &str) -> Vec<&str> {
    let words = query.split([' ', '(', ')', '[']);
    words
        .filter(|word| word.starts_with("podip_observer_") || word.starts_with("up{"))
        .collect()
}

fn short(metric: &str) -> &str {
    metric
        .trim_start_matches("podip_observer_")
        .trim_end_matches("_total")
}

/// The names in the first column of the table under "Metrics".
fn documented_metrics(page: &str) -> BTreeSet<&str> {
    let section = page
        .lines()
        .skip_while(|line| *line != "## Metrics")
        .skip(1);
    let cells = section
        .take_while(|line| !line.starts_with('#'))
        .filter_map(|row| row.split('|').nth(1));
    cells
        .flat_map(|cell| cell.split('`').skip(1).step_by(2))
        .map(short)
        .collect()
}

struct Prometheus<'a> {
    lab: &'a Lab,
    _process: Process<'a>,
}

impl<'a> Prometheus<'a> {
    fn start(lab: &'a Lab) -> Result<Self> {
        // Debian's build cannot discover pods.
        let program = tools::conda("prometheus", &["prometheus=2.34.0"])?.join("bin/prometheus");
        let folder = lab.path(format!("prometheus-{}", std::process::id()));
        let config = json!({
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [tools::chart::path("chart/files/alerts.yaml")],
            "scrape_configs": [scrape_config(lab)?],
        });
        tools::write(&folder.join("config.yaml"), config.to_string())?;
        let process = lab.spawn(program, |command| {
            command
                .arg(format!("--config.file={}/config.yaml", folder.display()))
                .arg(format!("--storage.tsdb.path={}/data", folder.display()))
                .arg(format!("--web.listen-address={ADDRESS}"))
        })?;
        Ok(Self {
            lab,
            _process: process,
        })
    }

    fn get(&self, path: &str) -> Result<Value> {
        let (status, body) = self
            .lab
            .netns()
            .http_get(ADDRESS, &format!("/api/v1/{path}"))?;
        ensure!(status == 200, "{status}: {body}");
        Ok(serde_json::from_str::<Value>(&body)?["data"].take())
    }

    /// Waits until `query` gives series, and a number for each.
    fn wait_for_data(&self, query: &str) -> Result<()> {
        let encoded: String = query.bytes().map(|byte| format!("%{byte:02X}")).collect();
        wait_until(query, || {
            let series = &self.get(&format!("query?query={encoded}"))?["result"];
            Ok(items(series).count() > 0 && items(series).all(|it| it["value"][1] != "NaN"))
        })
    }
}

/// The chart's PodMonitor as a scrape configuration, which the Prometheus Operator would make.
fn scrape_config(lab: &Lab) -> Result<Value> {
    let objects = tools::chart::render(&json!({"monitoring": {"podMonitor": {"enabled": true}}}))?;
    let monitor = objects.get("PodMonitor")?;
    let (spec, endpoint) = (&monitor["spec"], &monitor["spec"]["podMetricsEndpoints"][0]);
    let pod_label = |name: &str| {
        format!(
            "__meta_kubernetes_pod_label_{}",
            name.replace(['.', '/', '-'], "_")
        )
    };
    let keep = |label: &str, value: &Value| json!({"action": "keep", "source_labels": [label], "regex": value});

    let selector = spec["selector"]["matchLabels"]
        .as_object()
        .context("no selector")?;
    let mut steps: Vec<_> = selector
        .iter()
        .map(|(name, value)| keep(&pod_label(name), value))
        .collect();
    steps.push(keep(
        "__meta_kubernetes_pod_container_port_name",
        &endpoint["port"],
    ));
    steps.push(
        json!({"source_labels": [pod_label(text(&spec["jobLabel"])?)], "target_label": "job"}),
    );
    steps.extend(items(&endpoint["relabelings"]).map(|step| {
        json!({"action": step["action"], "source_labels": step["sourceLabels"], "target_label": step["targetLabel"]})
    }));
    Ok(json!({
        "job_name": "podMonitor",
        "kubernetes_sd_configs": [{
            "role": "pod",
            "kubeconfig_file": lab.path("pki/admin.kubeconfig"),
            "namespaces": {"names": [monitor["metadata"]["namespace"]]},
        }],
        "relabel_configs": steps,
    }))
}
