use proptest::{collection::vec, prelude::*, sample::Index};

use super::*;
use crate::kernel::hooks;

const STRINGS: &str = "\0u32\0ns_common\0inum\0net\0ns\0flag\0exit\0name\0";

fn name(name: &str) -> u32 {
    STRINGS.find(&format!("\0{name}\0")).unwrap() as u32 + 1
}

/// ```c
/// struct ns_common { u32 flag:1; u32 inum; };
/// struct net { u32 name[4]; struct { const struct ns_common ns; }; };
/// void exit(struct net *, u32);
/// ```
#[rustfmt::skip]
fn sample() -> Vec<u8> {
    let types = [
        /* 1 */ name("u32"), INT << 24, 4, 32,
        /* 2 */ name("ns_common"), 1 << 31 | STRUCT << 24 | 2, 8, name("flag"), 1, 1 << 24, name("inum"), 1, 32,
        /* 3 */ 0, 10 << 24, 2,
        /* 4 */ 0, STRUCT << 24 | 1, 8, name("ns"), 3, 0,
        /* 5 */ 0, ARRAY << 24, 0, 1, 1, 4,
        /* 6 */ name("net"), STRUCT << 24 | 2, 24, name("name"), 5, 0, 0, 4, 128,
        /* 7 */ 0, POINTER << 24, 6,
        /* 8 */ 0, PROTOTYPE << 24 | 2, 0, 0, 7, 0, 1,
        /* 9 */ name("exit"), FUNCTION << 24, 8,
    ];
    file(&types, STRINGS)
}

fn file(types: &[u32], strings: &str) -> Vec<u8> {
    let length = size_of_val(types) as u32;
    let header = [
        u32::from(MAGIC) | 1 << 16,
        24,
        0,
        length,
        length,
        strings.len() as u32,
    ];
    [
        bytemuck::cast_slice(&header),
        bytemuck::cast_slice(types),
        strings.as_bytes(),
    ]
    .concat()
}

#[test]
fn finds_members_through_anonymous_structs_and_qualifiers() {
    let btf = Btf::parse(sample()).unwrap();
    assert_eq!(
        btf.member("net", "ns.inum"),
        Some(Member {
            offset: 20,
            size: 4
        })
    );
    assert_eq!(
        btf.member("net", "name"),
        Some(Member { offset: 0, size: 4 })
    );
}

#[test]
fn refuses_bitfields_and_missing_members() {
    let btf = Btf::parse(sample()).unwrap();
    assert_eq!(btf.member("net", "ns.flag"), None);
    assert_eq!(btf.member("net", "n"), None);
    assert_eq!(btf.member("ne", "ns"), None);
}

#[test]
fn describes_prototypes() {
    let btf = Btf::parse(sample()).unwrap();
    assert_eq!(
        btf.prototype("exit").as_deref(),
        Some("(*net, int) -> void")
    );
    assert_eq!(btf.prototype("net"), None);
}

#[test]
fn an_outline_keeps_the_ids_of_the_functions_that_exist() {
    let outline = Btf::parse(sample()).unwrap().outline(&["absent", "exit"]);
    let read = aya::Btf::parse(&outline, aya::Endianness::default()).unwrap();
    let id = |name| {
        read.id_by_type_name_kind(name, aya_obj::btf::BtfKind::Func)
            .ok()
    };
    assert_eq!([id("exit"), id("absent")], [Some(9), None]);
}

/// A kernel that has the two IPv6 functions that the core needs, and has inlined the third.
///
/// ```c
/// int inet6addr_notifier_call_chain(unsigned long, void *);
/// void addrconf_dad_stop(struct inet6_ifaddr *, int);
/// ```
#[rustfmt::skip]
fn without_dad_completed() -> Btf {
    let strings = "\0inet6_ifaddr\0inet6addr_notifier_call_chain\0addrconf_dad_stop\0";
    let name = |name| strings.find(name).unwrap() as u32;
    let types = [
        /* 1 */ 0, INT << 24, 4, 32,
        /* 2 */ 0, POINTER << 24, 0,
        /* 3 */ name("inet6_ifaddr"), STRUCT << 24, 0,
        /* 4 */ 0, POINTER << 24, 3,
        /* 5 */ 0, PROTOTYPE << 24 | 2, 1, 0, 1, 0, 2,
        /* 6 */ name("inet6addr_notifier_call_chain"), FUNCTION << 24, 5,
        /* 7 */ 0, PROTOTYPE << 24 | 2, 0, 0, 4, 0, 1,
        /* 8 */ name("addrconf_dad_stop"), FUNCTION << 24, 7,
    ];
    Btf::parse(file(&types, strings)).unwrap()
}

#[test]
fn a_kernel_that_has_inlined_dad_completed_keeps_the_other_ipv6_hooks() {
    let btf = without_dad_completed();
    let mut attached = Vec::new();
    let unattached = hooks::Support::of(&btf).attach_optional(|hooks| {
        attached.extend(hooks.iter().map(|hook| hook.function));
        Ok(())
    });
    assert_eq!(
        attached,
        ["inet6addr_notifier_call_chain", "addrconf_dad_stop"]
    );
    assert_eq!(unattached.ipv6, None);

    let reports = hooks::describe_hooks(&btf, &unattached);
    let [.., address, dad_stop, dad_completed] = &reports[..] else {
        panic!("too few hooks")
    };
    assert!(address.outcome.is_ok() && dad_stop.outcome.is_ok());
    assert!(dad_completed.outcome.is_err() && dad_completed.fallback.contains("only trace"));
}

#[test]
fn refuses_every_truncation() {
    let bytes = sample();
    assert!((0..bytes.len()).all(|length| Btf::parse(bytes[..length].to_vec()).is_none()));
}

proptest! {
    /// Well-formed types of every kind that refer to each other at random, which damage seldom gives.
    #[test]
    fn fuzz_any_graph_of_types_is_walked_to_an_end(types in vec((1..20u32, any::<Index>(), any::<bool>(), 0..14u32, vec((any::<Index>(), 0..14u32, prop_oneof![Just(0), Just(64), any::<u32>()]), 0..4)), 1..12)) {
        let names = [0, 0, name("net"), name("ns"), name("inum"), name("exit"), u32::MAX];
        let mut words = Vec::new();
        for (kind, called, flag, operand, items) in &types {
            // Structs are what is searched, so half of the types are.
            let kind = if *flag { STRUCT } else { *kind };
            words.extend([*called.get(&names), kind << 24 | items.len() as u32, *operand]);
            let items = items.iter().map(|(called, id, bits)| [*called.get(&names), *id, *bits]);
            match kind {
                1 | 14 | 17 => words.push(32),
                3 => words.extend([*operand, 1, 4]),
                4 | 5 | 15 | 19 => words.extend(items.flatten()),
                6 | 13 => words.extend(items.flat_map(|[called, id, _]| [called, id])),
                _ => {}
            }
        }
        let btf = Btf::parse(file(&words, STRINGS)).unwrap();
        prop_assert_eq!(btf.starts.len(), types.len());
        let has = |kind, wanted| types.iter().any(|it| (if it.2 { 4 } else { it.0 }, *it.1.get(&names)) == (kind, name(wanted)));
        prop_assert!(btf.member("net", "ns.inum").is_none() || has(4, "net"));
        prop_assert!(btf.prototype("exit").is_none() || has(12, "exit"));
    }

    /// Each layer is an anonymous struct or union at some offset, behind a typedef or qualifier.
    #[test]
    fn fuzz_a_members_offset_is_the_sum_of_those_around_it(
        layers in vec((4..=5u32, 0..1000u32, prop_oneof![8..=11u32, Just(18)]), 0..8),
        (offset, size) in (0..1000u32, 1..=8u32),
    ) {
        let mut words = vec![name("u32"), 1 << 24, size, 8 * size];
        let (mut member, mut total) = ([name("inum"), 1, 8 * offset], offset);
        for (&(kind, offset, qualifier), id) in layers.iter().zip((2..).step_by(2)) {
            words.extend([0, kind << 24 | 2, 0, name("flag"), 1, 0]);
            words.extend(member);
            words.extend([0, qualifier << 24, id]);
            (member, total) = ([0, id + 1, 8 * offset], total + offset);
        }
        words.extend([name("net"), 4 << 24 | 1, 0]);
        words.extend(member);
        let btf = Btf::parse(file(&words, STRINGS)).unwrap();
        prop_assert_eq!(btf.member("net", "inum"), Some(Member { offset: total, size }));
    }

    /// Small values make cycles among the types likely.
    #[test]
    fn fuzz_damage_changes_no_answer_that_does_not_rest_on_it(
        start: Index,
        damage in vec((0..24usize, prop_oneof![0..10u8, any::<u8>()]), 1..6),
    ) {
        let mut bytes = sample();
        let start = start.index(bytes.len() - 24);
        for (place, value) in damage {
            bytes[start + place] = value;
        }
        // The last three types are the function's, and no struct refers to them.
        let strings_at = bytes.len() - STRINGS.len();
        let spares_structs = (strings_at - 13 * 4..=strings_at - 24).contains(&start);
        // The function rests on nothing in `ns_common`, the second type, but its kind and length.
        let spares_function = (24 + 6 * 4..=24 + 13 * 4 - 24).contains(&start);
        let btf = Btf::parse(bytes);
        prop_assert!(btf.is_some() || !spares_function);
        if let Some(btf) = btf {
            let (member, prototype) = (btf.member("net", "ns.inum"), btf.prototype("exit"));
            let inum = Member { offset: 20, size: 4 };
            prop_assert!(member == Some(inum) || !spares_structs);
            prop_assert!(prototype.as_deref() == Some("(*net, int) -> void") || !spares_function);
        }
    }
}
