//! Rules are written as the kernel dumps them, with the numbers of linux/netfilter/nf_tables.h.

use std::net::IpAddr;

use observer_core::Family;
use proptest::{collection::vec, option, prelude::*, sample::Index};

use super::{Rule as Parsed, parse};
use crate::kernel::netlink::wire::tests::encode_attributes as nested;

/// What a rule can ask of a packet, besides its source.
#[derive(Clone, Copy, Debug)]
enum Decoy {
    Destination,
    OtherSource,
    /// A mask comes between the load and the comparison.
    Subnet,
    /// A prefix of whole bytes is compared without a mask.
    WholeByteSubnet,
    /// At the source's offset, but in the transport header.
    TransportField,
    OtherMatch,
    Counter,
}

#[derive(Clone, Debug)]
struct Rule {
    ip: IpAddr,
    has_source: bool,
    /// Those before the source, and those after it.
    decoys: [Vec<Decoy>; 2],
    comment: Option<String>,
    is_comment_in_userdata: bool,
    /// `None` accepts.
    target: Option<String>,
}

fn rule() -> impl Strategy<Value = Rule> {
    use Decoy::*;
    let all = &[
        Destination,
        OtherSource,
        Subnet,
        WholeByteSubnet,
        TransportField,
        OtherMatch,
        Counter,
    ];
    let decoys = || vec(proptest::sample::select(all), 0..3);
    // iptables takes one `-s`, so a subnet of whole bytes never follows a source.
    let decoys = [decoys(), decoys()].prop_map(|[before, mut after]| {
        after.retain(|it| !matches!(it, WholeByteSubnet));
        [before, after]
    });
    let (comment, target) = (
        option::of("[a-z /:]{0,40}"),
        option::weighted(0.9, "[A-Z-]{1,28}"),
    );
    (any::<(IpAddr, bool, bool)>(), decoys, comment, target).prop_map(
        |((ip, has_source, is_comment_in_userdata), decoys, comment, target)| Rule {
            ip,
            has_source,
            decoys,
            comment,
            is_comment_in_userdata,
            target,
        },
    )
}

fn terminated(text: &str) -> Vec<u8> {
    [text.as_bytes(), &[0]].concat()
}

fn number(value: u32) -> Vec<u8> {
    value.to_be_bytes().to_vec()
}

fn expression(name: &str, data: &[(u16, Vec<u8>)]) -> Vec<u8> {
    nested(&[(1, terminated(name)), (2, nested(data))])
}

fn load(header: u32, offset: u32, length: usize) -> Vec<u8> {
    let fields = [(1, 1), (2, header), (3, offset), (4, length as u32)];
    expression(
        "payload",
        &fields.map(|(name, value)| (name, number(value))),
    )
}

fn compare(operator: u32, value: &[u8]) -> Vec<u8> {
    let value = nested(&[(1, value.to_vec())]);
    expression("cmp", &[(1, number(1)), (2, number(operator)), (3, value)])
}

fn extension(name: &str, text: &str) -> Vec<u8> {
    expression(
        "match",
        &[(1, terminated(name)), (2, number(0)), (3, terminated(text))],
    )
}

impl Rule {
    fn expressions(&self) -> Vec<Vec<u8>> {
        let ([network, transport], [equal, unequal]) = ([1, 2], [0, 1]);
        let (ip, source_at, destination_at) = match self.ip {
            IpAddr::V4(ip) => (ip.octets().to_vec(), 12, 16),
            IpAddr::V6(ip) => (ip.octets().to_vec(), 8, 24),
        };
        let (size, other) = (ip.len(), Vec::from_iter(ip.iter().map(|byte| !byte)));
        let load_source = || load(network, source_at, size);
        let decoy = |decoy: &Decoy| match decoy {
            Decoy::Destination => vec![load(network, destination_at, size), compare(equal, &other)],
            Decoy::OtherSource => vec![load_source(), compare(unequal, &other)],
            Decoy::Subnet => vec![
                load_source(),
                expression("bitwise", &[]),
                compare(equal, &other),
            ],
            Decoy::WholeByteSubnet => {
                vec![load(network, source_at, 3), compare(equal, &other[..3])]
            }
            Decoy::TransportField => vec![load(transport, source_at, size), compare(equal, &other)],
            Decoy::OtherMatch => vec![extension("physdev", "veth0")],
            Decoy::Counter => vec![expression("counter", &[(1, vec![7; 8])])],
        };
        let mut all = Vec::from_iter(self.decoys[0].iter().flat_map(decoy));
        if self.has_source {
            all.extend([load_source(), compare(equal, &ip)]);
        }
        let comment = self.comment.iter().filter(|_| !self.is_comment_in_userdata);
        all.extend(comment.map(|text| extension("comment", text)));
        all.extend(self.decoys[1].iter().flat_map(decoy));
        let verdict = match &self.target {
            Some(chain) => nested(&[(1, number((-3i32).cast_unsigned())), (2, terminated(chain))]),
            None => nested(&[(1, number(1))]),
        };
        all.push(expression(
            "immediate",
            &[(1, number(0)), (2, nested(&[(2, verdict)]))],
        ));
        all
    }

    fn encode(&self, expressions: Vec<Vec<u8>>) -> Vec<u8> {
        let list = nested(&Vec::from_iter(expressions.into_iter().map(|it| (1, it))));
        let mut attributes = vec![
            (1, terminated("filter")),
            (2, terminated("FORWARD")),
            (4, list),
        ];
        if let Some(text) = self
            .comment
            .as_ref()
            .filter(|_| self.is_comment_in_userdata)
        {
            attributes.push((
                7,
                [vec![0, text.len() as u8 + 1], terminated(text)].concat(),
            ));
        }
        nested(&attributes)
    }

    fn parse(&self, bytes: &[u8]) -> Option<Parsed> {
        parse(
            bytes,
            if self.ip.is_ipv4() {
                Family::V4
            } else {
                Family::V6
            },
        )
    }

    fn as_parsed(&self) -> Option<Parsed> {
        let has_comment = self.comment.as_ref().is_some_and(|it| !it.is_empty());
        (has_comment || self.target.is_some()).then(|| Parsed {
            source: self.has_source.then_some(self.ip),
            comment: self.comment.clone().unwrap_or_default(),
            target: self.target.clone(),
        })
    }
}

proptest! {
    #[test]
    fn fuzz_a_rule_gives_its_source_comment_and_target(rule in rule()) {
        prop_assert_eq!(rule.parse(&rule.encode(rule.expressions())), rule.as_parsed());
    }

    #[test]
    fn fuzz_a_rule_that_is_cut_short_is_left_out(mut rule in rule(), cut: Index) {
        // So that the cut is in the expressions or before them.
        rule.is_comment_in_userdata = false;
        let bytes = rule.encode(rule.expressions());
        prop_assert_eq!(rule.parse(&bytes[..cut.index(bytes.len())]), None);
    }

    #[test]
    fn fuzz_a_damaged_expression_changes_at_most_its_own_part_of_a_rule(
        rule in rule(),
        victim: Index,
        damage in vec((any::<Index>(), prop_oneof![0..20u8, any::<u8>()]), 1..6),
    ) {
        let mut expressions = rule.expressions();
        let victim = victim.get_mut(&mut expressions);
        let was = |name: &str| victim[4..].starts_with(name.as_bytes());
        let (was_verdict, was_match) = (was("immediate"), was("match"));
        let was_part_of_comparison = was("payload") || was("cmp");
        for (place, value) in damage {
            *place.get_mut(victim) = value;
        }
        if let (Some(found), Some(sent)) = (rule.parse(&rule.encode(expressions)), rule.as_parsed()) {
            prop_assert!(found.target == sent.target || was_verdict);
            prop_assert!(found.comment == sent.comment || was_match);
            prop_assert!(found.source == sent.source || was_part_of_comparison);
        }
    }
}
