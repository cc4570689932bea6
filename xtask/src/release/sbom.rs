//! The list of what is compiled into the binaries, in CycloneDX's format.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tools::{Architecture, cargo, run, rust};

pub fn build(platforms: &BTreeSet<Architecture>) -> Result<Value> {
    let targets = platforms
        .iter()
        .map(|it| format!("--target={}", it.rust_target()));
    let daemon = tree(
        ["--package=podip-observer".into()]
            .into_iter()
            .chain(targets),
    )?;
    let probes = [
        "--package=observer-ebpf",
        "--features=bpf",
        "--target=bpfel-unknown-none",
    ];
    let probes = tree(probes.map(String::from))?;

    let mut components = BTreeMap::new();
    for line in daemon
        .lines()
        .chain(probes.lines())
        .filter(|it| !it.is_empty())
    {
        let component = component(line).with_context(|| format!("cargo tree printed {line:?}"))?;
        components.insert(component["purl"].to_string(), component);
    }
    let own = format!("\"pkg:cargo/podip-observer@{}\"", env!("CARGO_PKG_VERSION"));
    let mut own = components
        .remove(&own)
        .context("cargo tree left out the daemon")?;
    own["type"] = "application".into();

    let libc = run(std::process::Command::new("getconf").arg("GNU_LIBC_VERSION"))?;
    let linked = [
        ("rust-std", rust::VERSION, "MIT OR Apache-2.0"),
        (
            "glibc",
            libc.trim_start_matches("glibc").trim(),
            "LGPL-2.1-or-later",
        ),
    ];
    let linked = linked.map(|(name, version, licence)| library(name, version, licence));
    Ok(json!({
        "bomFormat": "CycloneDX",
        "specVersion": "1.5",
        "version": 1,
        "metadata": {"component": own},
        "components": components.into_values().chain(linked).collect::<Vec<_>>(),
    }))
}

/// One line for each crate that is linked in. Macros and build scripts are not.
fn tree(selection: impl IntoIterator<Item = String>) -> Result<String> {
    run(cargo()
        .args([
            "tree",
            "--locked",
            "--edges=normal,no-proc-macro",
            "--prefix=none",
        ])
        .arg("--format={l}|{p}")
        .args(selection))
}

/// From `LICENCE|NAME vVERSION`, which a path or a mark for a repeat may follow.
fn component(line: &str) -> Option<Value> {
    let (licence, package) = line.split_once('|')?;
    let mut words = package.split(' ');
    let (name, version) = (words.next()?, words.next()?.strip_prefix('v')?);
    // Older crates write a choice with a slash, which SPDX does not know.
    let choices: Vec<_> = licence.split('/').map(str::trim).collect();
    let mut component = library(name, version, &choices.join(" OR "));
    component["purl"] = format!("pkg:cargo/{name}@{}", version.replace('+', "%2B")).into();
    Some(component)
}

fn library(name: &str, version: &str, licence: &str) -> Value {
    json!({"type": "library", "name": name, "version": version, "licenses": [{"expression": licence}]})
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_crate_is_described_without_its_folder() {
        let expected = json!({
            "type": "library",
            "name": "some-crate",
            "version": "1.2.3+4",
            "purl": "pkg:cargo/some-crate@1.2.3%2B4",
            "licenses": [{"expression": "MIT OR Apache-2.0"}],
        });
        let line = "MIT/Apache-2.0|some-crate v1.2.3+4 (/home/somebody/some-crate) (*)";
        assert_eq!(component(line), Some(expected));
    }
}
