//! The failures that the plugin reports to the runtime.

use std::io;

use observer_core::chain::CNI_VERSIONS;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the cniVersion {0:?} is none that the gate speaks; set one of {all}", all = CNI_VERSIONS.join(", "))]
    Version(String),
    #[error("the variable {0} is missing or invalid")]
    Variable(&'static str),
    #[error("cannot read the configuration: {0}")]
    Input(#[from] io::Error),
    #[error("cannot decode the configuration: {0}")]
    Decoding(#[from] serde_json::Error),
    #[error("there is no prevResult; put the gate behind the plugin that sets up the network")]
    NotChained,
    #[error("{0}")]
    Refused(String),
}

impl Error {
    /// The error's code in the CNI specification.
    pub fn code(&self) -> u8 {
        match self {
            Self::Version(_) => 1,
            Self::Variable(_) => 4,
            Self::Input(_) => 5,
            Self::Decoding(_) => 6,
            Self::NotChained => 7,
            Self::Refused(_) => 11,
        }
    }
}
