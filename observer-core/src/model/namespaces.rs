//! Lists of namespaces, in which `*` stands for any run of characters.

use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Namespaces(Vec<String>);

impl Namespaces {
    /// Whether a pattern in the list matches. If `namespace` is itself a pattern, this tells
    /// whether one in the list matches every name that it does.
    pub fn contains(&self, namespace: &str) -> bool {
        (self.patterns()).any(|pattern| WildMatch::new(pattern).matches(namespace))
    }

    /// Like [`Self::contains`], except that an empty list includes every namespace.
    pub fn includes(&self, namespace: &str) -> bool {
        self.is_empty() || self.contains(namespace)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn patterns(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(String::as_str)
    }
}

/// Sorts and deduplicates, so that the gate's entry does not depend on how the list was written.
impl<T: AsRef<str>> FromIterator<T> for Namespaces {
    fn from_iter<I: IntoIterator<Item = T>>(patterns: I) -> Self {
        let mut patterns = Vec::from_iter(patterns.into_iter().map(|it| it.as_ref().to_owned()));
        patterns.retain(|it| !it.is_empty());
        patterns.sort();
        patterns.dedup();
        Self(patterns)
    }
}
