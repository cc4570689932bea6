//! Kubernetes' e2e tests: which of them run, and how they ended.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use super::images;
use crate::cluster::software::SOURCE_VERSION;
use crate::cluster::{Lab, from_source};

/// The files of the tests about pods, and about the controllers that read their status.
const FILES: [&str; 7] = [
    r"e2e/common/network/",
    r"e2e/common/node/(container_probe|container_restart_policy|containers|downwardapi)\.go",
    r"e2e/common/node/(ephemeral_containers|init_container|kubelet|kubelet_etc_hosts)\.go",
    r"e2e/common/node/(lifecycle_hook|pods|privileged|runtime|security_context|sysctl)\.go",
    r"e2e/node/(events|pods|pre_stop)\.go",
    r"e2e/apps/(deployment|disruption|job|rc|replica_set|statefulset)\.go",
    r"e2e/network/(endpoints|endpointslice)\.go",
];
const LABELS: &str = "!Serial && !Slow && !Disruptive && !Flaky && !Alpha && \
    Feature: isEmpty && Provider: isEmpty";
/// These connect to a Service's own IP, which needs kube-proxy.
const LEFT_OUT: &str = "should support a Service with multiple";
/// Most tests wait for a pod most of the time.
const PROCESSES: usize = 24;

pub struct Suite {
    programs: PathBuf,
    registries: PathBuf,
    /// One in each line.
    image_names: String,
}

/// The names of the tests that ran.
#[derive(Debug, Default, PartialEq)]
pub struct Results {
    pub passed: BTreeSet<String>,
    pub failed: BTreeSet<String>,
}

impl Suite {
    pub fn build() -> Result<Self> {
        let programs = from_source::e2e_suite(SOURCE_VERSION)?;
        let registries = programs.join("registries.json");
        tools::write(&registries, images::registries().to_string())?;
        let mut list = Command::new(programs.join("e2e.test"));
        let image_names = tools::run(
            list.arg("--list-images")
                .env("KUBE_TEST_REPO_LIST", &registries),
        )?;
        Ok(Self {
            image_names,
            programs,
            registries,
        })
    }

    /// Runs the tests whose name contains one of `names`, and writes their output to `log`.
    pub fn run<'a>(
        &self,
        lab: &Lab,
        names: impl IntoIterator<Item = &'a String>,
        log: &Path,
    ) -> Result<Results> {
        images::import(lab, &self.image_names, &self.programs.join("agnhost"))?;
        tools::write(log, "")?;
        let (report, output) = (
            lab.path("e2e.json"),
            File::options().append(true).open(log)?,
        );
        // Its exit code says only whether some test failed.
        lab.command(self.programs.join("ginkgo"))
            .args(["--no-color", "--silence-skips", "--label-filter", LABELS])
            .arg(format!("--procs={PROCESSES}"))
            .arg(format!("--json-report={}", report.display()))
            .args(FILES.map(|file| format!("--focus-file={file}")))
            .args(["--skip", LEFT_OUT])
            .args(names.into_iter().map(|name| format!(r"--focus=\Q{name}\E")))
            .arg(self.programs.join("e2e.test"))
            .args(["--", "--provider=skeleton", "--disable-log-dump"])
            .env("KUBE_TEST_REPO_LIST", &self.registries)
            .stdout(output.try_clone()?)
            .stderr(output)
            .status()?;
        let results = fs::read(report)
            .map_err(Into::into)
            .and_then(|it| Results::parse(&it));
        results.with_context(|| format!("the suite did not run; see {}", log.display()))
    }
}

/// Ginkgo's.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Report {
    special_suite_failure_reasons: Option<Vec<String>>,
    spec_reports: Vec<Spec>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Spec {
    container_hierarchy_texts: Option<Vec<String>>,
    leaf_node_text: String,
    leaf_node_type: String,
    state: String,
}

impl Results {
    fn parse(json: &[u8]) -> Result<Self> {
        let [report]: [Report; 1] = serde_json::from_slice(json)?;
        let reasons = report.special_suite_failure_reasons.unwrap_or_default();
        ensure!(reasons.is_empty(), "{}", reasons.join("; "));
        let mut results = Self::default();
        for spec in report.spec_reports {
            let mut texts = spec.container_hierarchy_texts.unwrap_or_default();
            texts.push(spec.leaf_node_text);
            texts.retain(|text| !text.is_empty());
            match (&*spec.leaf_node_type, &*spec.state) {
                ("It", "passed") => results.passed.insert(texts.join(" ")),
                (_, "passed" | "skipped" | "pending") => continue,
                ("It", _) => results.failed.insert(texts.join(" ")),
                (step, state) => anyhow::bail!("its step {step} has {state}"),
            };
        }
        Ok(results)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn parse(specs: &[(&str, &str, &str)], reasons: Value) -> Result<Results> {
        let specs = Vec::from_iter(specs.iter().map(|(kind, text, state)| {
            json!({"ContainerHierarchyTexts": ["Pods", ""], "LeafNodeType": kind, "LeafNodeText": text, "State": state})
        }));
        let report = json!([{"SpecialSuiteFailureReasons": reasons, "SpecReports": specs}]);
        Results::parse(report.to_string().as_bytes())
    }

    #[test]
    fn only_tests_that_ran_count_and_any_bad_end_is_a_failure() -> Result<()> {
        let specs = [
            ("SynchronizedBeforeSuite", "", "passed"),
            ("It", "start", "passed"),
            ("It", "move", "skipped"),
            ("It", "stop", "failed"),
            ("It", "hang", "timedout"),
        ];
        let results = parse(&specs, Value::Null)?;
        assert_eq!(Vec::from_iter(results.passed), ["Pods start"]);
        assert_eq!(Vec::from_iter(results.failed), ["Pods hang", "Pods stop"]);
        Ok(())
    }

    #[test]
    fn a_suite_that_did_not_finish_is_an_error() {
        assert!(parse(&[("SynchronizedBeforeSuite", "", "failed")], Value::Null).is_err());
        assert!(parse(&[("It", "start", "passed")], json!(["Interrupted by User"])).is_err());
    }
}
