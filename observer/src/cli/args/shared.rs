//! The flags and values that several subcommands share.

use clap::{Args, ValueEnum};
use tracing::level_filters::LevelFilter;

#[derive(Args)]
pub struct Log {
    /// The format of the log, which goes to standard error
    #[arg(long, value_enum, ignore_case = true, default_value_t)]
    pub log_format: LogFormat,
    /// One of error, warn, info, debug and trace
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    pub log_level: LevelFilter,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Switch {
    #[value(alias = "false", alias = "no")]
    Off,
    #[value(alias = "true", alias = "yes")]
    On,
}

#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}
