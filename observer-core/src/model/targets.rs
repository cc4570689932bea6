use std::str::FromStr;

use crate::Key;

/// The value of `--publish`: where IPs are written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Targets {
    /// The list named `annotation` itself. Other targets imply it: see [`Self::annotates`].
    pub annotation: bool,
    pub status: bool,
    pub calico: bool,
    pub aws: bool,
    /// `calico` is turned on and off according to whether the cluster has Calico.
    pub auto: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum InvalidTargets {
    #[error(
        "{0:?} is no target; list any of auto, status, annotation, calico and aws, or say none"
    )]
    Unknown(String),
    #[error("none cannot be combined with a target")]
    NoneAndMore,
}

impl Targets {
    pub const ALL: Self = Self {
        annotation: true,
        status: true,
        calico: true,
        aws: true,
        auto: false,
    };

    /// False for `none`, under which the daemon only observes.
    pub fn writes(self) -> bool {
        self != Self::default()
    }

    /// Whether the daemon's own annotations are written. `calico` and `aws` need them as their
    /// receipt.
    pub fn annotates(self) -> bool {
        self.annotation || self.calico || self.aws
    }

    pub(crate) fn only_annotates(self) -> bool {
        self.annotates() && !self.status
    }

    pub fn names(self) -> Vec<&'static str> {
        let all = [
            (self.status, "status"),
            (self.annotates(), "annotation"),
            (self.calico, "calico"),
            (self.aws, "aws"),
            (!self.writes(), "none"),
        ];
        all.into_iter()
            .filter_map(|(on, name)| on.then_some(name))
            .collect()
    }

    /// The annotations that other software writes too and that the daemon keeps correct, in groups
    /// that are written together. The flag says whether the daemon also adds the group to pods that
    /// lack it.
    pub(crate) fn shared_keys(self) -> impl Iterator<Item = (&'static [Key], bool)> {
        let calico = (&[Key::CalicoPodIp, Key::CalicoPodIps][..], self.calico);
        let calico = (self.calico || self.auto).then_some(calico);
        calico
            .into_iter()
            .chain(self.aws.then_some((&[Key::AwsPodIps][..], true)))
    }
}

impl FromStr for Targets {
    type Err = InvalidTargets;

    fn from_str(list: &str) -> Result<Self, Self::Err> {
        let mut targets = Self::default();
        let mut none = false;
        for word in list
            .split([',', ' '])
            .map(str::trim)
            .filter(|word| !word.is_empty())
        {
            match word.to_ascii_lowercase().as_str() {
                "none" => none = true,
                "annotation" | "annotations" => targets.annotation = true,
                "auto" => (targets.auto, targets.status) = (true, true),
                "status" => targets.status = true,
                "calico" => targets.calico = true,
                "aws" => targets.aws = true,
                _ => return Err(InvalidTargets::Unknown(word.to_owned())),
            }
        }
        targets.auto &= !targets.calico;
        match (none, targets.writes()) {
            (true, true) => Err(InvalidTargets::NoneAndMore),
            (false, false) => Err(InvalidTargets::Unknown(list.to_owned())),
            _ => Ok(targets),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_calico_and_aws_imply_the_annotation() {
        let names = |list: &str| list.parse::<Targets>().unwrap().names();
        assert_eq!(names("auto"), ["status"]);
        assert_eq!(names("status"), ["status"]);
        assert_eq!(names("none"), ["none"]);
        assert_eq!(names("auto annotation"), ["status", "annotation"]);
        assert_eq!(names("Status, calico,"), ["status", "annotation", "calico"]);
        assert_eq!(names("AUTO, aws"), ["status", "annotation", "aws"]);
    }

    #[test]
    fn refuses_lists_that_say_nothing_clear() {
        for list in ["", ",", "none,status", "stats"] {
            assert!(list.parse::<Targets>().is_err(), "{list:?}");
        }
    }
}
