//! The flags that several commands share. The doc comments on fields are the help text.

use std::{path::PathBuf, time::Duration};

use anyhow::Result;
use clap::{Args, ValueEnum};

use crate::{kubeconfig::Target, values};

/// As good as no limit. Far more would overflow the clock.
const LONGEST_TIMEOUT: Duration = Duration::from_secs(365 * 24 * 3600);

#[derive(Args, Clone)]
pub struct Kubectl {
    /// Credentials for the apiserver [default: $KUBECONFIG, else ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    #[command(flatten)]
    pub access: Access,
}

#[derive(Args, Clone)]
pub struct Access {
    /// The kubeconfig's context to use
    #[arg(long, value_name = "NAME")]
    pub context: Option<String>,
    /// A user or service account to impersonate
    #[arg(long = "as", value_name = "USER")]
    pub user: Option<String>,
    /// A group to impersonate; it can be repeated
    #[arg(long = "as-group", value_name = "GROUP", requires = "user")]
    pub groups: Vec<String>,
    /// The daemons' namespace, for those who may not list the pods of all
    #[arg(long, value_name = "NAME", value_parser = values::object_name)]
    pub daemon_namespace: Option<String>,
    /// How long to wait for each node's answer
    #[arg(long, value_name = "DURATION", default_value = "4s", value_parser = timeout)]
    pub timeout: Duration,
}

#[derive(Args, Clone, Copy)]
pub struct Print {
    /// How to print
    #[arg(short, long, value_enum, ignore_case = true, default_value_t)]
    pub output: Format,
}

#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
pub enum Format {
    #[default]
    Table,
    Json,
}

#[derive(Args)]
pub struct Scope {
    /// The pods' namespace
    #[arg(short, long, value_name = "NAME", value_parser = values::object_name)]
    namespace: Option<String>,
    /// Look in every namespace
    #[arg(short = 'A', long, value_parser = clap::builder::BoolishValueParser::new())]
    pub all_namespaces: bool,
}

impl Scope {
    /// As with kubectl, `-A` outranks `-n`.
    pub fn namespace(&self) -> Option<&str> {
        let namespace = self.namespace.as_deref();
        namespace.filter(|it| !it.is_empty() && !self.all_namespaces)
    }
}

impl Access {
    /// For a command that waits on the node before it answers.
    pub fn lengthen_timeout(&mut self, wait: Duration) {
        self.timeout += wait.min(LONGEST_TIMEOUT);
    }
}

fn timeout(text: &str) -> Result<Duration> {
    Ok(values::interval(text)?.min(LONGEST_TIMEOUT))
}

impl Kubectl {
    pub fn target(&self) -> Target<'_> {
        Target {
            kubeconfig: self.kubeconfig.as_deref(),
            context: self.access.context.as_deref(),
            apiserver: None,
            reads_home: true,
        }
    }
}

/// Raises the default of `--timeout`, for commands that do real work on the node.
pub fn with_longer_timeout(timeout: clap::Arg) -> clap::Arg {
    timeout.default_value("15s")
}
