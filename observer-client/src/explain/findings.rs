//! The result of a search for starts.

use std::collections::BTreeSet;

use jiff::Timestamp;
use observer_core::PodName;

use super::start::Start;

/// Begins a remark of `explain --all`. Its JSON is a bare array, so the plugin reads the time there.
pub(super) const COMPLETE_SINCE: &str = "this covers the starts since ";

/// The starts that were found, and the reasons why others may be missing.
pub struct Findings<T = Start> {
    pub starts: Vec<T>,
    pub complaints: Vec<String>,
    /// No daemon that answered has forgotten a younger start. `None` if one does not tell.
    pub complete_since: Option<Timestamp>,
}

impl<T> Default for Findings<T> {
    fn default() -> Self {
        Self {
            starts: Vec::new(),
            complaints: Vec::new(),
            complete_since: None,
        }
    }
}

impl Findings {
    pub(super) fn add(&mut self, other: Self) {
        self.starts.extend(other.starts);
        self.complaints.extend(other.complaints);
    }

    /// Takes the starts out, and returns the pods of those that fit. If none does, `absence` is
    /// added to the complaints.
    pub(super) fn pods_with(
        &mut self,
        fits: impl Fn(&Start) -> bool,
        absence: String,
    ) -> BTreeSet<PodName> {
        let starts = std::mem::take(&mut self.starts).into_iter().filter(fits);
        let pods = BTreeSet::from_iter(starts.map(|it| PodName::new(&it.namespace, &it.name)));
        self.complaints.extend(pods.is_empty().then_some(absence));
        pods
    }
}
