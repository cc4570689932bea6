//! The plain manifest in `deploy/`, and the checks of the chart that need no cluster.

mod checks;
mod expect;
mod fleet_checks;
mod gate_checks;
mod manifests;
mod monitoring_checks;
mod policy_checks;
mod refusal_checks;
mod value_checks;

pub use checks::{check, check_versions};
pub use manifests::render_manifests;
