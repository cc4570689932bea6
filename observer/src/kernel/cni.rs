//! The `CNI_*` variables of one plugin execution. They take at most 4 KiB, which the probe enforces.

use observer_core::{PRIMARY_INTERFACE, PodName, PodRef};

#[derive(Clone, Debug, PartialEq)]
pub struct Call {
    /// `NAME=value`, as they left the kernel.
    pub variables: Vec<String>,
}

impl Call {
    /// `None` unless the bytes are NUL-terminated UTF-8 strings.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let text = str::from_utf8(bytes.strip_suffix(&[0])?).ok()?;
        Some(Self {
            variables: text.split('\0').map(str::to_owned).collect(),
        })
    }

    pub fn command(&self) -> Option<&str> {
        self.variable("CNI_COMMAND")
    }

    pub fn sandbox(&self) -> Option<&str> {
        self.variable("CNI_CONTAINERID")
    }

    pub fn netns_path(&self) -> Option<&str> {
        self.variable("CNI_NETNS")
    }

    pub fn interface(&self) -> Option<&str> {
        self.variable("CNI_IFNAME")
    }

    pub fn is_for_primary_interface(&self) -> bool {
        self.interface() == Some(PRIMARY_INTERFACE)
    }

    pub fn pod(&self) -> Option<PodRef> {
        let argument = |name| sole_value(self.variable("CNI_ARGS")?.split(';'), name);
        Some(PodRef {
            name: PodName::new(argument("K8S_POD_NAMESPACE")?, argument("K8S_POD_NAME")?),
            uid: argument("K8S_POD_UID").unwrap_or_default().into(),
        })
    }

    fn variable(&self, name: &str) -> Option<&str> {
        sole_value(self.variables.iter().map(String::as_str), name)
    }
}

/// The value of `name`, or `None` if it is given twice with different values. Programs differ in
/// which of the two they would use.
fn sole_value<'a>(pairs: impl Iterator<Item = &'a str>, name: &str) -> Option<&'a str> {
    let mut values = pairs.filter_map(|pair| pair.strip_prefix(name)?.strip_prefix('='));
    let first = values.next().filter(|value| !value.is_empty())?;
    values.all(|value| value == first).then_some(first)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn call(variables: &[&str]) -> Call {
        Call::parse(format!("{}\0", variables.join("\0")).as_bytes()).unwrap()
    }

    #[test]
    fn a_repeated_del_has_no_netns() {
        let call = call(&["CNI_COMMAND=DEL", "CNI_NETNS=", "CNI_CONTAINERID=abc"]);
        assert_eq!(
            (call.command(), call.sandbox(), call.netns_path()),
            (Some("DEL"), Some("abc"), None)
        );
    }

    #[test]
    fn the_uid_is_optional_but_the_name_is_not() {
        assert_eq!(
            &*call(&["CNI_ARGS=K8S_POD_NAMESPACE=a;K8S_POD_NAME=b"])
                .pod()
                .unwrap()
                .uid,
            ""
        );
        assert_eq!(call(&["CNI_ARGS=K8S_POD_NAMESPACE=a"]).pod(), None);
    }

    #[test]
    fn contradicting_values_name_no_pod() {
        assert_eq!(
            call(&["CNI_ARGS=K8S_POD_NAMESPACE=a;K8S_POD_NAME=b;K8S_POD_NAME=c"]).pod(),
            None
        );
    }

    proptest! {
        #[test]
        fn order_does_not_matter(
            arguments in Just(vec!["K8S_POD_NAME=web", "K8S_POD_NAMESPACE=shop", "K8S_POD_UID=u", "IgnoreUnknown=1"]).prop_shuffle(),
            mut variables in Just(vec!["CNI_COMMAND=ADD", "CNI_IFNAME=eth0", "CNI_NETNS_OVERRIDE=1", "CNI_NETNS=/n"]).prop_shuffle(),
            position in 0..4usize,
        ) {
            let arguments = format!("CNI_ARGS={}", arguments.join(";"));
            let variables = [&variables.drain(..position).collect::<Vec<_>>()[..], &[&*arguments], &variables].concat();
            let call = call(&variables);
            prop_assert_eq!(call.pod(), Some(PodRef { name: PodName::new("shop", "web"), uid: "u".into() }));
            prop_assert_eq!(call.netns_path(), Some("/n"));
            prop_assert!(call.is_for_primary_interface());
        }

        #[test]
        fn fuzz_any_bytes_are_kept_whole_or_refused(bytes in proptest::collection::vec(prop_oneof![8 => 0..0x80u8, 1 => any::<u8>()], 0..24), ends_well: bool) {
            let bytes = [&bytes[..], &[0][..usize::from(ends_well)]].concat();
            match Call::parse(&bytes) {
                Some(call) => prop_assert_eq!((call.variables.join("\0") + "\0").into_bytes(), bytes),
                None => prop_assert!(bytes.last() != Some(&0) || !bytes.is_ascii()),
            }
        }

        /// A name is a list here, since it can be missing or given several times.
        #[test]
        fn fuzz_a_pod_is_named_only_by_arguments_that_agree(
            names in proptest::collection::vec("(a|b|a=b)?", 0..3),
            decoys in proptest::collection::vec("(K8S_POD_NAMES=|XK8S_POD_NAME=|X=K8S_POD_NAME=|K8S_POD_NAME)?[a-z]{0,3}", 0..4),
            turn: proptest::sample::Index,
        ) {
            let mut arguments = Vec::from_iter(names.iter().map(|name| format!("K8S_POD_NAME={name}")));
            arguments.extend(decoys);
            arguments.push("K8S_POD_NAMESPACE=shop".into());
            let turn = turn.index(arguments.len());
            arguments.rotate_left(turn);
            let call = call(&["CNI_ARGS2=K8S_POD_NAME=c", &format!("CNI_ARGS={}", arguments.join(";"))]);
            let expected = match &names[..] {
                [name] => Some(name),
                [name, again] if name == again => Some(name),
                _ => None,
            };
            let expected = expected.filter(|name| !name.is_empty()).map(|name| PodName::new("shop", name));
            prop_assert_eq!(call.pod().map(|pod| pod.name), expected);
        }
    }
}
