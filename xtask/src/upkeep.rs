//! Checks of the dependencies, the workflow and the script that CI runs.

use std::process::Command;

use anyhow::Result;
use tools::{conda, run_visibly, workspace};

/// Only the advisories need a database from the internet.
pub fn check_dependencies(with_advisories: bool) -> Result<()> {
    let program = conda("cargo-deny", &["cargo-deny=0.19.0"])?.join("bin/cargo-deny");
    run_visibly(
        Command::new(program)
            .current_dir(workspace())
            .args([
                "--locked",
                "--workspace",
                "check",
                "licenses",
                "bans",
                "sources",
            ])
            .args(with_advisories.then_some("advisories")),
    )
}

pub fn lint_ci() -> Result<()> {
    let programs = conda("ci-linters", &["actionlint=1.7.12", "shellcheck"])?.join("bin");
    let shellcheck = programs.join("shellcheck");
    run_visibly(Command::new(&shellcheck).arg(workspace().join(".ci/run")))?;
    run_visibly(
        Command::new(programs.join("actionlint"))
            .current_dir(workspace())
            .arg("-shellcheck")
            .arg(shellcheck)
            .arg(".github/workflows/test.yaml"),
    )
}
