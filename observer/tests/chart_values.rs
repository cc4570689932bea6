//! Whatever the chart renders, the daemon's flags accept. The values are drawn from the chart's own schema.

use std::{cell::Cell, fs, process::Command};

use proptest::{
    collection::vec,
    option,
    prelude::*,
    sample::select,
    strategy::Union,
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

fn values_of(schema: &Value, root: &Value) -> BoxedStrategy<Value> {
    if let Some(reference) = schema["$ref"].as_str() {
        return values_of(root.pointer(&reference[1..]).unwrap(), root);
    }
    if let Some(choices) = schema["enum"].as_array() {
        return select(choices.clone()).boxed();
    }
    let kinds = items(&schema["type"])
        .chain([&schema["type"]])
        .filter_map(Value::as_str);
    Union::new(kinds.map(|kind| values_of_kind(kind, schema, root))).boxed()
}

fn values_of_kind(kind: &str, schema: &Value, root: &Value) -> BoxedStrategy<Value> {
    let bounds = || ["minimum", "maximum"].map(|it| schema[it].as_i64().unwrap());
    match kind {
        "null" => Just(Value::Null).boxed(),
        "boolean" => any::<bool>().prop_map(Value::from).boxed(),
        "integer" => {
            let [least, most] = bounds();
            let numbers = prop_oneof![Just(least), Just(most), least..=most];
            numbers.prop_map(Value::from).boxed()
        }
        "number" => (0.0..25.0).prop_map(|it: f64| json!(it)).boxed(),
        // Most long durations are over the limit, so short texts get the better chance.
        "string" => {
            let pattern = schema["pattern"].as_str().unwrap().trim_matches(['^', '$']);
            let texts = vec(string_regex(pattern).unwrap(), 1..4);
            let shortest = |texts: Vec<String>| texts.into_iter().min_by_key(String::len).into();
            texts.prop_map(shortest).boxed()
        }
        "array" => {
            let lists = vec(values_of(&schema["items"], root), 1..3);
            lists.prop_map(Value::from).boxed()
        }
        _ => {
            let mut fields = Vec::new();
            for (name, field) in schema["properties"].as_object().unwrap().clone() {
                let chance = if field["type"] == "object" || name == "enabled" {
                    0.9
                } else {
                    0.25
                };
                let value = option::weighted(chance, values_of(&field, root));
                fields.push(value.prop_map(move |value| Some((name.clone(), value?))));
            }
            fields
                .prop_map(|it| Value::from_iter(it.into_iter().flatten()))
                .boxed()
        }
    }
}

#[test]
fn the_daemon_accepts_whatever_the_chart_renders() {
    let root = fs::read(chart::path("chart/values.schema.json")).unwrap();
    let root: Value = serde_json::from_slice(&root).unwrap();
    let sections = Value::from_iter(SECTIONS.map(|name| (name, root["properties"][name].clone())));
    let values = values_of(&json!({"type": "object", "properties": sections}), &root);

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
            return Ok(());
        }
        rendered.set(rendered.get() + 1);
        let objects = Objects::parse(&String::from_utf8(helm.stdout).unwrap()).unwrap();
        let container =
            &objects.get("DaemonSet").unwrap()["spec"]["template"]["spec"]["containers"][0];
        let variables = items(&container["env"])
            .filter_map(|it| Some((it["name"].as_str()?, it["value"].as_str()?)));
        // The node's name is the one thing missing, and the first that is asked for after the flags.
        let daemon = Command::new(env!("CARGO_BIN_EXE_podip-observer"))
            .args(items(&container["args"]).filter_map(Value::as_str))
            .env_clear()
            .envs(variables)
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
