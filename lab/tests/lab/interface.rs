//! The names that scripts and dashboards rely on, as a running daemon shows them.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use lab::deploy::Release;
use lab::{Lab, NODE_IPV4};
use serde_json::Value;

/// One line for each route, metric, label, JSON field, subcommand, flag and variable.
#[derive(Default)]
pub struct Interface(BTreeSet<String>);

impl Interface {
    /// The daemon must have a record, or `list` shows no fields.
    pub fn of(lab: &Lab, release: &Release) -> Result<Self> {
        let mut interface = Self::default();
        for route in ["/healthz", "/readyz", "/metrics"] {
            let (status, body) = lab.netns().http_get(&format!("{NODE_IPV4}:9784"), route)?;
            interface.0.insert(format!("route {route} gives {status}"));
            if route == "/metrics" {
                interface.add_metrics(&body);
            }
        }
        for command in ["status", "list"] {
            let output = serde_json::from_str(&release.exec(&[command, "-o", "json"])?)?;
            interface.add_fields(&format!("field {command}"), &output);
        }
        let help = release.exec(&["--help"])?;
        let commands = (help.lines().skip_while(|line| *line != "Commands:").skip(1))
            .take_while(|line| !line.is_empty())
            .filter_map(|line| line.strip_prefix("  ")?.split(' ').next())
            .filter(|command| !["", "help"].contains(command));
        for command in commands {
            interface.add_flags(command, &release.exec(&[command, "--help"])?);
        }

        for kind in [
            "metric",
            "label",
            "field status.",
            "field list[].",
            "flag run",
            "variable",
        ] {
            let is_there = interface.0.iter().any(|line| line.starts_with(kind));
            ensure!(is_there, "found no {kind}");
        }
        Ok(interface)
    }

    /// A flag or a variable may go only if an upgrade step in the changelog says to remove it.
    pub fn includes(&self, earlier: &Self) -> Result<()> {
        let changelog = std::fs::read_to_string(tools::workspace().join("CHANGELOG.md"))?;
        let removals = Vec::from_iter(changelog.lines().filter(|it| it.contains(". **Remove ")));
        let has_step = |line: &str| match line.split(' ').collect::<Vec<_>>()[..] {
            ["flag", _, name] | ["variable", name, ..] => {
                removals.iter().any(|it| it.contains(&format!("`{name}`")))
            }
            _ => false,
        };
        let gone = Vec::from_iter(earlier.0.difference(&self.0).filter(|it| !has_step(it)));
        ensure!(gone.is_empty(), "these are gone: {gone:#?}");
        Ok(())
    }

    fn add_metrics(&mut self, page: &str) {
        for line in page.lines() {
            if let Some(name_and_type) = line.strip_prefix("# TYPE ") {
                self.0.insert(format!("metric {name_and_type}"));
            } else if let Some((name, labels)) =
                line.split_once('{').filter(|_| !line.starts_with('#'))
            {
                for (label, _) in labels.split(',').filter_map(|pair| pair.split_once("=\"")) {
                    self.0.insert(format!("label {label} of {name}"));
                }
            }
        }
    }

    fn add_fields(&mut self, path: &str, value: &Value) {
        let kind = match value {
            Value::Object(fields) => {
                for (key, value) in fields {
                    self.add_fields(&format!("{path}.{key}"), value);
                }
                "an object"
            }
            Value::Array(items) => {
                for item in items {
                    self.add_fields(&format!("{path}[]"), item);
                }
                "an array"
            }
            Value::String(_) => "a string",
            Value::Number(_) => "a number",
            Value::Bool(_) => "a boolean",
            Value::Null => "null",
        };
        self.0.insert(format!("{path} is {kind}"));
    }

    fn add_flags(&mut self, command: &str, help: &str) {
        for line in help
            .lines()
            .filter(|line| line.trim_start().starts_with('-'))
        {
            let flags = line
                .split_whitespace()
                .take_while(|word| word.starts_with('-'));
            self.0
                .extend(flags.map(|flag| format!("flag {command} {}", flag.trim_end_matches(','))));
        }
        let words = help.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        let variables = words.filter(|word| word.starts_with("PODIP_OBSERVER_"));
        self.0
            .extend(variables.map(|name| format!("variable {name} of {command}")));
    }
}
