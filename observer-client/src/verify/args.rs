//! The flags of `verify`. The doc comments on fields are the help text.

use clap::{Args, value_parser};

use crate::{
    args::{Kubectl, Print},
    values,
};

#[derive(Args)]
pub struct Verify {
    /// The node for the clients, and another for more peers [default: the first two without taints]
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = values::node)]
    pub(super) nodes: Vec<String>,
    /// How many pods start one by one
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = value_parser!(u8).range(..=100))]
    pub(super) singles: u8,
    /// How many pods start at once
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = value_parser!(u8).range(..=100))]
    pub(super) burst: u8,
    /// How many pods dial from a postStart hook
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = value_parser!(u8).range(..=100))]
    pub(super) hooks: u8,
    /// An existing namespace to use [default: a new one]
    #[arg(short, long, value_name = "NAME", value_parser = values::object_name)]
    pub(super) namespace: Option<String>,
    #[command(flatten)]
    pub(super) cluster: Kubectl,
    #[command(flatten)]
    pub(super) print: Print,
}
