//! Tables are written field by field, as linux/netfilter_ipv4/ip_tables.h and its IPv6 twin declare them.

use std::{collections::HashMap, net::IpAddr, ops::Range};

use observer_core::Family;
use proptest::{collection::vec, prelude::*, sample::Index};

use super::{Rule as Parsed, rules};

#[derive(Clone, Debug)]
struct Rule {
    source: [u8; 16],
    /// How many bits at the end of the mask are zero.
    host_bits: u32,
    negates_source: bool,
    negates_destination: bool,
    /// Each with its name and its text.
    matches: Vec<(&'static str, String)>,
    target: Target,
}

#[derive(Clone, Debug)]
enum Target {
    Chain(Index),
    Accept,
    /// Its data starts like a jump to this chain.
    Mark(Index),
}

fn rule() -> impl Strategy<Value = Rule> {
    let name = proptest::sample::select(&["comment", "mark", "commentary"][..]);
    let matches = vec((name, "[a-z /:]{0,40}"), 0..3);
    let host_bits = prop_oneof![3 => Just(0), 1 => 1..=32u32];
    let target = prop_oneof![
        4 => any::<Index>().prop_map(Target::Chain),
        1 => Just(Target::Accept),
        1 => any::<Index>().prop_map(Target::Mark),
    ];
    (any::<([u8; 16], bool, bool)>(), host_bits, matches, target).prop_map(
        |((source, negates_source, negates_destination), host_bits, matches, target)| Rule {
            source,
            host_bits,
            negates_source,
            negates_destination,
            matches,
            target,
        },
    )
}

fn padded(bytes: &[u8], size: usize) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    bytes.resize(size, 0);
    bytes
}

/// An `xt_entry_match` or `xt_entry_target`, of revision 1.
fn extension(name: &str, data: &[u8]) -> Vec<u8> {
    let size = (32 + data.len()).next_multiple_of(8);
    let name = padded(name.as_bytes(), 29);
    padded(
        &[&(size as u16).to_ne_bytes()[..], &name, &[1], data].concat(),
        size,
    )
}

#[derive(Debug)]
struct Table {
    family: Family,
    bytes: Vec<u8>,
    /// Where each entry lies, and where its two offsets do.
    entries: Vec<(Range<usize>, usize)>,
    /// Each with its chain, and with how much of the table it takes to know it.
    parsed: Vec<(String, Parsed, usize)>,
}

impl Table {
    /// The first chain is built in, and so has no name in the table.
    fn new(family: Family, chains: &[Vec<Rule>]) -> Self {
        // A first draft shows where the chains start.
        let (_, starts) = Self::draft(family, chains, &vec![0; chains.len()]);
        Self::draft(family, chains, &starts).0
    }

    fn draft(family: Family, chains: &[Vec<Rule>], starts: &[usize]) -> (Self, Vec<usize>) {
        let mut table = Self {
            family,
            bytes: Vec::new(),
            entries: Vec::new(),
            parsed: Vec::new(),
        };
        let name = |chain| match chain {
            0 => String::new(),
            _ => format!("KUBE-POD-FW-{chain:016}"),
        };
        let user_chain = |index: &Index| 1 + index.index(chains.len() - 1);
        let offset = |index| (starts[user_chain(index)] as u32).to_ne_bytes();
        let mut real_starts = Vec::new();
        for (chain, rules) in chains.iter().enumerate() {
            if chain > 0 {
                table.push(
                    None,
                    &extension("ERROR", &padded(name(chain).as_bytes(), 30)),
                );
            }
            real_starts.push(table.bytes.len());
            for rule in rules {
                let target = match &rule.target {
                    Target::Chain(index) => extension("", &offset(index)),
                    Target::Accept => extension("", &(-2i32).to_ne_bytes()),
                    Target::Mark(index) => extension("MARK", &offset(index)),
                };
                table.push(Some(rule), &target);
                if let Target::Chain(index) = &rule.target {
                    let jump = rule.as_parsed(family, Some(name(user_chain(index))));
                    let known_at = table.bytes.len().max(starts[user_chain(index)]);
                    table.parsed.push((name(chain), jump, known_at));
                } else if !rule.as_parsed(family, None).comment.is_empty() {
                    let commented = rule.as_parsed(family, None);
                    table
                        .parsed
                        .push((name(chain), commented, table.bytes.len()));
                }
            }
            // RETURN.
            table.push(None, &extension("", &(-5i32).to_ne_bytes()));
        }
        table.push(None, &extension("ERROR", &padded(b"ERROR", 30)));
        (table, real_starts)
    }

    fn push(&mut self, rule: Option<&Rule>, target: &[u8]) {
        let mut entry = selector(self.family, rule);
        // `nfcache`.
        entry.extend([0; 4]);
        let offsets_at = entry.len();
        // The two offsets, `comefrom` and the counters.
        entry.resize((offsets_at + 4 + 4).next_multiple_of(8) + 16, 0);
        for (name, text) in rule.iter().flat_map(|it| &it.matches) {
            let size = if *name == "comment" { 256 } else { text.len() };
            entry.extend(extension(name, &padded(text.as_bytes(), size)));
        }
        let offsets = [entry.len(), entry.len() + target.len()].map(|it| (it as u16).to_ne_bytes());
        entry[offsets_at..][..4].copy_from_slice(offsets.as_flattened());
        let start = self.bytes.len();
        self.bytes.extend([&entry, target].concat());
        self.entries
            .push((start..self.bytes.len(), start + offsets_at));
    }

    fn parsed_within(&self, length: usize) -> HashMap<String, Vec<Parsed>> {
        let mut by_chain = HashMap::<_, Vec<_>>::new();
        for (chain, rule, _) in self.parsed.iter().filter(|it| it.2 <= length) {
            by_chain
                .entry(chain.clone())
                .or_default()
                .push(rule.clone());
        }
        by_chain
    }
}

/// An `ipt_ip` or `ip6t_ip6`. A rule's destination is always one address.
fn selector(family: Family, rule: Option<&Rule>) -> Vec<u8> {
    // The protocol, for IPv6 the TOS, and the flags.
    let (size, before_inversions) = match family {
        Family::V4 => (4, 3),
        Family::V6 => (16, 4),
    };
    let mut bytes = Vec::new();
    let mut inversions = 0;
    if let Some(rule) = rule {
        let mask = (u128::MAX << rule.host_bits).to_be_bytes();
        let (destination, destination_mask) = (vec![9; size], vec![0xff; size]);
        bytes = [
            &rule.source[..size],
            &destination,
            &mask[16 - size..],
            &destination_mask,
        ]
        .concat();
        inversions = u8::from(rule.negates_source) << 3 | u8::from(rule.negates_destination) << 4;
    }
    // Two interfaces, each with a mask.
    bytes.resize(4 * size + 4 * 16 + before_inversions, 0);
    bytes.push(inversions);
    padded(&bytes, bytes.len().next_multiple_of(4))
}

impl Rule {
    fn as_parsed(&self, family: Family, target: Option<String>) -> Parsed {
        let [a, b, c, d, ..] = self.source;
        let ip = match family {
            Family::V4 => IpAddr::from([a, b, c, d]),
            Family::V6 => IpAddr::from(self.source),
        };
        let comment = self.matches.iter().find(|(name, _)| *name == "comment");
        Parsed {
            source: (self.host_bits == 0 && !self.negates_source).then_some(ip),
            comment: comment.map(|(_, text)| text.clone()).unwrap_or_default(),
            target,
        }
    }
}

fn table() -> impl Strategy<Value = Table> {
    let family = prop_oneof![Just(Family::V4), Just(Family::V6)];
    (family, vec(vec(rule(), 0..3), 2..4)).prop_map(|(family, chains)| Table::new(family, &chains))
}

proptest! {
    #[test]
    fn fuzz_a_table_gives_the_rules_that_it_holds_whole(table in table(), cut: Index) {
        for length in [table.bytes.len(), cut.index(table.bytes.len())] {
            prop_assert_eq!(rules(&table.bytes[..length], table.family), table.parsed_within(length));
        }
    }

    /// Its target would start inside its head, or end before it starts or beyond the table.
    #[test]
    fn fuzz_a_table_ends_at_an_entry_with_an_impossible_offset(
        mut table in table(),
        entry: Index,
        (field, offset) in prop_oneof![(0..2usize, 0..112u16), (0..2usize, 30_000..=u16::MAX)],
    ) {
        let (entry, offsets_at) = entry.get(&table.entries).clone();
        table.bytes[offsets_at + 2 * field..][..2].copy_from_slice(&offset.to_ne_bytes());
        prop_assert_eq!(rules(&table.bytes, table.family), table.parsed_within(entry.start));
    }

    #[test]
    fn fuzz_damage_inside_an_entry_spares_the_rules_before_it(
        mut table in table(),
        entry: Index,
        damage in vec((any::<Index>(), prop_oneof![Just(0), any::<u8>()]), 1..40),
    ) {
        let (entry, _) = entry.get(&table.entries).clone();
        for (place, value) in damage {
            *place.get_mut(&mut table.bytes[entry.clone()]) = value;
        }
        let found = rules(&table.bytes, table.family);
        for (chain, spared) in table.parsed_within(entry.start) {
            let mut found = found.get(&chain).into_iter().flatten();
            prop_assert!(spared.iter().all(|rule| found.any(|it| it == rule)), "{chain} lacks one of {spared:?}");
        }
    }
}
