//! The Python example in the docs, run as they say.

use std::fs;

use anyhow::{Context, Result};
use lab::{PodSpec, wait_until};
use tools::workspace;

use crate::scene::Scene;

const PACKAGES: [&str; 7] = [
    "python",
    "grpcio",
    "grpcio-tools",
    "mypy",
    "ruff",
    "types-protobuf",
    "mypy-protobuf",
];

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn the_python_example_works_with_the_plain_address() -> Result<()> {
    let python = tools::conda("python", &PACKAGES)?.join("bin");
    let page = fs::read_to_string(workspace().join("docs/dataplanes.md"))?;
    let (_, section) = page.split_once("\n## Python\n").context("no section")?;
    let block = |language| {
        let (_, rest) = section.split_once(&format!("```{language}\n"))?;
        Some(rest.split_once("```")?.0)
    };
    let scene = Scene::new("python", &[])?;
    let folder = scene.lab.path("python");
    tools::write(
        &folder.join("follow.py"),
        block("python").context("no example")?,
    )?;
    let generate = block("sh").context("no commands")?.lines();
    let generate: Vec<_> = generate.filter(|line| !line.starts_with("pip ")).collect();
    let script = format!(
        "cd {}; PATH={}:$PATH; checkout={}\n{}
        ruff check --quiet follow.py; ruff format --check follow.py
        mypy --strict --ignore-missing-imports --follow-imports=silent follow.py",
        folder.display(),
        python.display(),
        workspace().display(),
        generate.join("\n"),
    );
    scene.lab.run(&["sh", "-ec", &script])?;

    let before = scene.start(PodSpec::new("before"))?;
    let mut example = scene.lab.spawn(python.join("python"), |command| {
        command.arg("-u").arg(folder.join("follow.py"))
    })?;
    let after = scene.start(PodSpec::new("after"))?;
    scene.delete("before")?;
    let line =
        |sign, name, ips: Vec<String>| format!("{sign} {}/{name} {}", scene.name, ips.join(" "));
    for line in [
        line('+', "after", after.ips()),
        line('-', "before", before.ips()),
    ] {
        wait_until(&line, || {
            Ok(!example.is_running() || example.log().contains(&line))
        })?;
    }
    assert!(example.is_running(), "{}", example.log());
    Ok(())
}
