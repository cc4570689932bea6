//! The PodMonitor, the alerts and the dashboard.

use std::fs;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tools::chart::{items, path, render};
use tools::{Suite, run, write};

use super::checks::read_yaml;
use super::expect::expect;

pub fn check() -> Result<()> {
    monitoring_objects_carry_the_files()?;
    values_change_the_alerts()?;
    each_alert_has_a_description_a_section_and_a_case()?;
    alerts_pass_their_tests()
}

fn monitoring_objects_carry_the_files() -> Result<()> {
    let on = json!({"enabled": true, "labels": {"release": "metrics"}});
    let mut objects =
        render(&json!({"monitoring": {"podMonitor": on, "alerts": on, "dashboard": on}}))?;
    objects
        .0
        .retain(|it| it["metadata"]["name"] != "podip-observer-gate");
    for kind in ["PodMonitor", "PrometheusRule", "ConfigMap"] {
        expect(
            kind,
            &objects.get(kind)?["metadata"]["labels"]["release"],
            "metrics",
        )?;
    }
    let rules = &objects.get("PrometheusRule")?["spec"];
    expect(
        "the PrometheusRule",
        rules,
        read_yaml("chart/files/alerts.yaml")?,
    )?;
    let dashboard = fs::read_to_string(path("chart/files/dashboard.json"))?;
    serde_json::from_str::<Value>(&dashboard).context("the dashboard is not JSON")?;
    let shipped = &objects.get("ConfigMap")?["data"]["podip-observer.json"];
    expect("the dashboard", shipped, dashboard)
}

fn values_change_the_alerts() -> Result<()> {
    let alerts = json!({
        "enabled": true,
        "disabled": ["PodIPObserverAbsent"],
        "ruleLabels": {"team": "network"},
        "runbookURL": "/runbook",
    });
    let objects = render(&json!({"monitoring": {"alerts": alerts}}))?;
    let first = &objects.get("PrometheusRule")?["spec"]["groups"][0]["rules"][0];
    let labels = json!({"severity": "warning", "team": "network"});
    expect("an alert's labels", &first["labels"], labels)?;
    let link = &first["annotations"]["runbook_url"];
    expect("an alert's link", link, "/runbook#podipobserverdown")
}

fn each_alert_has_a_description_a_section_and_a_case() -> Result<()> {
    let page = fs::read_to_string(tools::workspace().join("docs/alerts.md"))?;
    let tests = read_yaml("tests/alerts.yaml")?;
    let cases = || items(&tests["tests"]).flat_map(|test| items(&test["alert_rule_test"]));
    for rule in items(&read_yaml("chart/files/alerts.yaml")?["groups"][0]["rules"]) {
        let name = rule["alert"].as_str().context("a rule is no alert")?;
        let has_description = rule["annotations"]["description"].is_string();
        ensure!(has_description, "{name} has no description");
        let has_section = page.contains(&format!("\n## {name}\n"));
        ensure!(has_section, "docs/alerts.md has no section on {name}");
        let fires = |case: &Value| case["alertname"] == name && case["exp_alerts"].is_array();
        ensure!(
            cases().any(fires),
            "no case in deploy/tests/alerts.yaml fires {name}"
        );
    }
    Ok(())
}

/// promtool compares all annotations, so each case would have to repeat its alert's description.
fn alerts_pass_their_tests() -> Result<()> {
    let mut rules = read_yaml("chart/files/alerts.yaml")?;
    for rule in rules["groups"][0]["rules"]
        .as_array_mut()
        .into_iter()
        .flatten()
    {
        rule["annotations"] = json!({"summary": rule["annotations"]["summary"]});
    }
    let folder = tools::target_dir().join("alerts");
    write(&folder.join("rules.json"), rules.to_string())?;
    fs::copy(path("tests/alerts.yaml"), folder.join("tests.yaml"))?;
    // conda-forge's Prometheus comes without promtool.
    let promtool = tools::debian("promtool", Suite::Named("bookworm"), &["prometheus"])?;
    let promtool = || promtool.command("promtool");
    run(promtool()?
        .args(["check", "rules"])
        .arg(path("chart/files/alerts.yaml")))?;
    run(promtool()?
        .args(["test", "rules"])
        .arg(folder.join("tests.yaml")))?;
    Ok(())
}
