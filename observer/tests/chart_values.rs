//! Whatever the chart renders, the daemon's flags accept. What it does not render, it refuses in words.

use std::{cell::Cell, fs, process::Command};

use proptest::{
    collection::vec,
    option,
    prelude::*,
    string::string_regex,
    test_runner::{Config, TestRunner},
};
use serde_json::{Value, json};
use tools::chart::{self, Objects, items};

/// Each takes a run of Helm.
const CASES: u32 = 200;
/// The values that become flags.
const SECTIONS: [&str; 15] = [
    "publish",
    "writeAfter",
    "includeNamespaces",
    "excludeNamespaces",
    "primaryFamily",
    "followHostIP",
    "events",
    "startupTaint",
    "gate",
    "runtime",
    "kernel",
    "apiserver",
    "socket",
    "listen",
    "log",
];

/// What people may type for a value, or for an item of it. Some of it is wrong.
fn spellings(key: &str) -> &'static str {
    match key {
        "enabled" => "true|True|yes|ON|false",
        "strict" | "requirePersistence" | "awaitPeers" | "followHostIP" | "events" => {
            "true|True|yes|false|False|off"
        }
        "publish" => "auto|AUTO|Status|annotations?|calico|aws|status, aws|none",
        "writeAfter" => "auto|Address|set-?up",
        "includeNamespaces" | "excludeNamespaces" | "lenientNamespaces" | "strictNamespaces" => {
            r"\*|[aB]\*?|\*?a-\*b|a{60,63}|a[, ]b\*"
        }
        "subscribers" => "[a-zA-Z][a-z0-9.-]{0,9}(, b)?",
        "primaryFamily" => "auto|ipv[46]|IPv[46]",
        "startupTaint" => r"([a-z.]{1,9}/)?[A-Za-z][A-Za-z0-9_.-]{0,9}(=a)?(:NoSchedule)?",
        "engine" => "none|Calico|kube-router|Kube-Network-Policies",
        "timeout" => r"(1?[0-9]|20)(\.[0-9]{1,4})?( ?[sS]| seconds)?|[0-9]{4}ms|0m ?9s|0\.[0-3]m",
        "orphanTimeout" => "never|Never|[1-9][0-9]?( ?[mM]|h| minutes)|1h30m|0s",
        "settle" => r"[0-4](\.[0-9]{1,4})?s?|[0-9]{1,3}(\.5)? ?(ms|MS|millis)|1s500ms",
        "preset" => "auto|containerd|K3s|crio",
        "socket" | "directory" | "hostRoot" | "btfFile" | "netnsDirectory" | "cniConfDirectory"
        | "cniBinDirectory" => "(unix://)?(/[ -~é]{1,9}){1,3}/?",
        "probes" => "auto|fentry|Kprobe|NETLINK",
        "ringSizeKiB" => "64|1024|65536",
        "url" => {
            r"(https://|HTTPS://)?([a-zA-Z][a-z0-9_.-]{0,9}|10\.0\.0\.1|\[[fF]d00:(:[0-9a-f]{1,4}){1,6}\])(:[1-6]?[0-9]{1,4})?(/[a-z.~/]{0,5})?"
        }
        "writeQPS" | "writeBurst" => r"1|\+?[0-9]{2,6}|1000000",
        "priorityLevel" => "workload-(low|high)",
        "groupID" => "0|[0-9]{1,9}|2147483647",
        "maxSubscribers" => "1|[0-9]{2,4}|65536",
        "port" => "1|[0-9]{2,4}|65535",
        "address" => {
            r"localhost|::|\[::1\]|10\.0\.0\.[12]?[1-5]?[0-9]|([0-9a-fA-F]{1,4}:){1,7}:[0-9a-f]{0,4}"
        }
        "format" => "json|TEXT",
        "level" => "error|Warn|INFO|debug|trace",
        _ => panic!("add the spellings of the new value {key}"),
    }
}

/// As text, with white space around it, or as what YAML makes of it without quotes.
fn scalars(key: &str) -> BoxedStrategy<Value> {
    let texts = || string_regex(spellings(key)).unwrap();
    let unquoted = |text: String| serde_json::from_str(&text).unwrap_or(json!(text));
    prop_oneof![
        25 => texts().prop_map(Value::from),
        25 => texts().prop_map(unquoted),
        10 => texts().prop_map(|text| json!(format!(" {text}\r\n"))),
        1 => "[ -~]{0,4}".prop_map(Value::from),
    ]
    .boxed()
}

/// The keys come from the schema, so that no new value is missed.
fn values_of(key: &str, schema: &Value) -> BoxedStrategy<Value> {
    let Some(properties) = schema["properties"].as_object() else {
        let lists = vec(scalars(key), 1..3).prop_map(Value::from);
        return match schema["$ref"] == "#/definitions/list" {
            true => prop_oneof![lists, scalars(key)].boxed(),
            false => scalars(key),
        };
    };
    let mut fields = Vec::new();
    for (name, field) in properties.clone() {
        let is_likely = field["type"] == "object" || name == "enabled";
        let chance = if is_likely { 0.9 } else { 0.25 };
        let value = option::weighted(chance, values_of(&name, &field));
        fields.push(value.prop_map(move |value| Some((name.clone(), value?))));
    }
    fields
        .prop_map(|it| Value::from_iter(it.into_iter().flatten()))
        .boxed()
}

#[test]
fn the_daemon_accepts_whatever_the_chart_renders() {
    let root = fs::read(chart::path("chart/values.schema.json")).unwrap();
    let root: Value = serde_json::from_slice(&root).unwrap();
    let sections = Value::from_iter(SECTIONS.map(|name| (name, root["properties"][name].clone())));
    let values = values_of("", &json!({"properties": sections}));

    let rendered = Cell::new(0);
    let mut runner = TestRunner::new(Config {
        cases: CASES,
        max_shrink_iters: CASES,
        failure_persistence: None,
        ..Config::default()
    });
    let result = runner.run(&values, |values| {
        let helm = chart::template(&values).unwrap().output().unwrap();
        if !helm.status.success() {
            // Helm begins so only with the chart's own words, not with a fault in a template.
            let refusal = String::from_utf8_lossy(&helm.stderr);
            prop_assert!(refusal.contains("Error: execution error at"), "{refusal}");
            return Ok(());
        }
        rendered.set(rendered.get() + 1);
        let objects = Objects::parse(&String::from_utf8(helm.stdout).unwrap()).unwrap();
        let pod = &objects.get("DaemonSet").unwrap()["spec"]["template"];
        let container = &pod["spec"]["containers"][0];
        let gate = pod["metadata"]["labels"]["podip-observer/gate"].as_str();
        let as_kubelet = |value: &str| value.replace("$(POD_NAMESPACE)", chart::NAMESPACE);
        let variables = items(&container["env"])
            .filter_map(|it| Some((it["name"].as_str()?, as_kubelet(it["value"].as_str()?))));
        // The node's name is the one thing missing, and the first that is asked for after the flags.
        let daemon = Command::new(env!("CARGO_BIN_EXE_podip-observer"))
            .args(items(&container["args"]).filter_map(Value::as_str))
            .env_clear()
            .envs(variables)
            .env("PODIP_OBSERVER_GATE", gate.unwrap())
            .output()
            .unwrap();
        let complaint = String::from_utf8_lossy(&daemon.stderr);
        prop_assert!(complaint.contains("no node name"), "{complaint}");
        Ok(())
    });
    result.unwrap_or_else(|failure| panic!("{failure}"));
    let rendered = rendered.get();
    println!("{rendered} of {CASES} cases were rendered");
    assert!(
        rendered > CASES / 2,
        "the chart refused too many to prove much"
    );
}
