//! What has been found on the node, and how, for `status` and `check`.

use std::{
    collections::BTreeMap,
    fmt::Display,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

#[derive(Clone, Debug)]
pub struct Finding {
    pub name: String,
    pub value: String,
    pub how: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr)]
#[strum(serialize_all = "camelCase")]
pub enum Subject {
    HostRoot,
    CriSocket,
    NetnsDirectory,
    CniConfDirectory,
    CniBinDirectory,
    Engine,
    EngineDirectory,
    WriteAfter,
}

#[derive(Clone, Debug, Default)]
pub struct Findings(Arc<Mutex<BTreeMap<Subject, Finding>>>);

impl Findings {
    pub fn note(&self, subject: Subject, value: impl Display, how: impl Display) {
        let finding = Finding {
            name: <&str>::from(subject).to_owned(),
            value: value.to_string(),
            how: how.to_string(),
        };
        self.lock().insert(subject, finding);
    }

    pub fn forget(&self, subject: Subject) {
        self.lock().remove(&subject);
    }

    /// Such as "/opt/cni/bin (the runtime names it)".
    pub fn describe(&self, subject: Subject) -> String {
        (self.lock().get(&subject)).map_or(String::new(), |it| describe(&it.value, &it.how))
    }

    pub fn all(&self) -> Vec<Finding> {
        self.lock().values().cloned().collect()
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<Subject, Finding>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub fn describe(value: &str, how: &str) -> String {
    format!("{value} ({how})")
}
