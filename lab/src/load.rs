//! `cargo xtask load`: counts one node's requests in the apiserver's audit log.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;
use std::{fs, thread};

use anyhow::Result;
use clap::ValueEnum;
use serde_json::{Value, json};
use tools::chart::{NAME, NAMESPACE};

use crate::cluster::{Lab, NODE_NAME, Options, Pod, PodSpec, Setting};
use crate::deploy::install;

const SINGLE_PODS: usize = 20;
const BURST: usize = 50;
const IDLE: Duration = Duration::from_secs(65);

/// The chart's values to measure with.
#[derive(Clone, Copy, ValueEnum)]
pub enum Setup {
    /// The defaults
    Default,
    /// policies.keepEarlyIP: false
    Unprotected,
    /// publish: [none], which leaves kubelet's own writes as the baseline
    Observe,
}

pub fn measure_load(setup: Setup) -> Result<()> {
    let values = match setup {
        Setup::Default => json!({}),
        Setup::Unprotected => json!({"policies": {"keepEarlyIP": false}}),
        Setup::Observe => json!({"publish": ["none"]}),
    };
    let mut audit = Audit::create()?;
    let mut options = Setting::Current.of(Options {
        audit: false,
        ..Options::default()
    });
    options.apiserver_flags.extend(audit.flags());
    let lab = Lab::start(options)?;
    let pods = lab.namespace("load")?;

    let release = install(&lab, &values)?;
    if matches!(setup, Setup::Default) {
        release.wait_protected()?;
    }
    audit.report("start-up")?;

    for number in 0..SINGLE_PODS {
        pods.run(PodSpec::new(&format!("single-{number}")))?;
    }
    audit.report(&format!("{SINGLE_PODS} pods, one at a time"))?;

    let burst: Vec<_> = (0..BURST).map(|number| format!("burst-{number}")).collect();
    for name in &burst {
        pods.create(PodSpec::new(name))?;
    }
    for name in &burst {
        pods.wait_first(name, "run", Pod::is_running)?;
    }
    audit.report(&format!("{BURST} pods at once"))?;

    thread::sleep(IDLE);
    audit.report(&format!("idle for {IDLE:?}"))?;

    pods.empty()?;
    audit.report("deleting them all")
}

/// A log of everything that the daemon asks, and of kubelet's writes to pod status.
struct Audit {
    folder: PathBuf,
    reported: usize,
}

impl Audit {
    fn create() -> Result<Self> {
        let folder = std::env::temp_dir().join(format!("podip-load-{}", std::process::id()));
        let policy = json!({
            "apiVersion": "audit.k8s.io/v1",
            "kind": "Policy",
            "omitStages": ["RequestReceived"],
            "rules": [
                {"level": "Metadata", "users": [format!("system:serviceaccount:{NAMESPACE}:{NAME}")]},
                {
                    "level": "Metadata",
                    "users": [format!("system:node:{NODE_NAME}")],
                    "resources": [{"group": "", "resources": ["pods/status"]}],
                },
            ],
        });
        tools::write(&folder.join("policy"), policy.to_string())?;
        Ok(Self {
            folder,
            reported: 0,
        })
    }

    fn flags(&self) -> [String; 2] {
        let folder = self.folder.display();
        [
            format!("--audit-policy-file={folder}/policy"),
            format!("--audit-log-path={folder}/log"),
        ]
    }

    /// Prints the requests since the last report.
    fn report(&mut self, phase: &str) -> Result<()> {
        let log = fs::read_to_string(self.folder.join("log"))?;
        // The last line may be half written.
        let complete = log.rfind('\n').map_or(0, |end| end + 1);
        let mut counts = BTreeMap::<String, usize>::new();
        for line in log[self.reported..complete].lines() {
            let event: Value = serde_json::from_str(line)?;
            // A watch is logged when it opens and again when it ends.
            if event["verb"] != "watch" || event["stage"] == "ResponseStarted" {
                *counts.entry(describe(&event)).or_default() += 1;
            }
        }
        self.reported = complete;
        println!(
            "{phase}:{}",
            if counts.is_empty() {
                " no requests"
            } else {
                ""
            }
        );
        for (request, count) in counts {
            println!("{count:6}  {request}");
        }
        Ok(())
    }
}

impl Drop for Audit {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.folder);
    }
}

fn describe(event: &Value) -> String {
    let text = |pointer| {
        event
            .pointer(pointer)
            .and_then(Value::as_str)
            .unwrap_or_default()
    };
    let who = if text("/user/username").starts_with("system:node:") {
        "kubelet"
    } else {
        NAME
    };
    let what = match (text("/verb"), text("/objectRef/subresource")) {
        ("list" | "watch", _) => text("/requestURI").to_owned(),
        _ if event["objectRef"].is_null() => text("/requestURI").to_owned(),
        (_, "") => text("/objectRef/resource").to_owned(),
        _ if text("/requestURI").contains("dryRun=") => "pods/status (dry run)".to_owned(),
        (_, subresource) => format!("{}/{subresource}", text("/objectRef/resource")),
    };
    format!(
        "{who} {} {what} -> {}",
        text("/verb"),
        event["responseStatus"]["code"]
    )
}
