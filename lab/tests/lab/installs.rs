//! The clusters and the ways of installing on which an early IP must stay.

use anyhow::Result;
use lab::deploy::{self, Release};
use lab::{Lab, Options, Setting};
use serde_json::json;

#[derive(Clone, Copy)]
pub enum Install {
    /// The only one whose rules run as mutating policies.
    CurrentChart,
    CurrentManifest,
    ManagedChart,
    ManagedManifest,
}

impl Install {
    pub fn start_lab(self, options: Options) -> Result<Lab> {
        let setting = match self {
            Self::CurrentChart | Self::CurrentManifest => Setting::Current,
            Self::ManagedChart | Self::ManagedManifest => Setting::Managed,
        };
        Lab::start(setting.of(options))
    }

    pub fn on(self, lab: &Lab) -> Result<Release<'_>> {
        let release = match self {
            Self::CurrentChart | Self::ManagedChart => deploy::install(lab, &json!({}))?,
            Self::CurrentManifest | Self::ManagedManifest => deploy::apply(lab)?,
        };
        release.wait_protected()?;
        Ok(release)
    }
}

/// Makes a test of each `name: call`. Those with `full_matrix` in their name need `--kernels`.
macro_rules! tests {
    ($($name:ident: $call:expr,)*) => {$(
        #[test]
        #[ignore = "needs root: run cargo xtask test"]
        fn $name() -> anyhow::Result<()> {
            $call
        }
    )*};
}
pub(crate) use tests;
