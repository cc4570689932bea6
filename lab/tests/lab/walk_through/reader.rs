//! A reader of the manual, who types its command blocks into a shell on the lab's first node.

use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::{Command, Output};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use lab::{Lab, deploy, wait_for};
use serde_json::Value;
use tools::{chart, image, workspace};

/// The first, second or later shell block below a heading of a page in `docs`.
#[derive(Clone, Copy, Debug)]
pub struct Block {
    page: &'static str,
    heading: &'static str,
    index: usize,
}

impl Block {
    pub const fn first(page: &'static str, heading: &'static str) -> Self {
        Self {
            page,
            heading,
            index: 0,
        }
    }

    pub const fn next(self) -> Self {
        Self {
            index: self.index + 1,
            ..self
        }
    }

    pub fn commands(self) -> Result<String> {
        let page = fs::read_to_string(workspace().join("docs").join(self.page))?;
        let mut sections = page
            .split("\n#")
            .map(|it| it.trim_start_matches(['#', ' ']));
        let commands = (sections.find(|it| it.starts_with(self.heading)))
            .and_then(|section| section.split("```sh\n").nth(self.index + 1))
            .and_then(|rest| rest.split("```").next());
        Ok(commands.with_context(|| format!("no {self:?}"))?.into())
    }
}

pub struct Reader<'a> {
    lab: &'a Lab,
    checkout: PathBuf,
    /// What the shell has been told so far: its folder, variables and functions.
    session: String,
}

impl<'a> Reader<'a> {
    /// The lab has no registry. So in place of Install's first two steps, the nodes are given the
    /// image, and the shell finds the plugin that was built for the tests.
    pub fn with_image_and_plugin(lab: &'a Lab) -> Result<Self> {
        deploy::import_image(lab, image::NAME)?;
        let checkout = lab.path("checkout");
        let programs = checkout.join("bin");
        fs::create_dir_all(&programs)?;
        let plugin = env::var("LAB_PLUGIN").context("run this through cargo xtask test")?;
        symlink(plugin, programs.join("kubectl-podip_observer"))?;
        symlink(chart::helm()?, programs.join("helm"))?;
        symlink(workspace().join("deploy"), checkout.join("deploy"))?;
        let session = format!(
            "cd '{}'\nPATH=$PWD/bin:$PATH REGISTRY=localhost\n",
            checkout.display()
        );
        Ok(Self {
            lab,
            checkout,
            session,
        })
    }

    pub fn define(&mut self, definition: &str) {
        self.session += &format!("{definition}\n");
    }

    pub fn read(&self, file: &str) -> Result<String> {
        Ok(fs::read_to_string(self.checkout.join(file))?)
    }

    pub fn follow(&self, block: Block) -> Result<String> {
        self.enter(&block.commands()?)
    }

    pub fn enter(&self, commands: &str) -> Result<String> {
        tools::run(&mut self.shell(commands))
    }

    /// For a block that may fail.
    pub fn attempt(&self, block: Block) -> Result<Output> {
        Ok(self.shell(&block.commands()?).output()?)
    }

    /// Repeats a block that only looks, until it succeeds and prints `expected`.
    pub fn wait_to_see(&self, block: Block, expected: &str) -> Result<String> {
        wait_for(&format!("{block:?} to print {expected:?}"), || {
            let printed = self.follow(block)?;
            ensure!(printed.contains(expected), "it prints:\n{printed}");
            Ok(Some(printed))
        })
    }

    pub fn json(&self, command: &str) -> Result<Value> {
        Ok(serde_json::from_str(&self.enter(command)?)?)
    }

    /// The page's commands wait for as long as it takes, but a test must end.
    fn shell(&self, commands: &str) -> Command {
        let mut shell = self.lab.command("timeout");
        shell.args(["600", "bash", "-euo", "pipefail", "-c"]);
        shell.arg(format!("{}{commands}", self.session));
        shell
    }
}
