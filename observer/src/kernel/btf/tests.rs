use proptest::{collection::vec, prelude::*, sample::Index};

use super::*;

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
    let length = size_of_val(&types) as u32;
    let header = [u32::from(MAGIC) | 1 << 16, 24, 0, length, length, STRINGS.len() as u32];
    [bytemuck::cast_slice(&header), bytemuck::cast_slice(&types), STRINGS.as_bytes()].concat()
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
fn refuses_every_truncation() {
    let bytes = sample();
    assert!((0..bytes.len()).all(|length| Btf::parse(bytes[..length].to_vec()).is_none()));
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(5000))]

    /// Small values make cycles among the types likely.
    #[test]
    fn corrupt_input_ends_in_bounded_time_and_memory(damage in vec((any::<Index>(), prop_oneof![0..10u8, any::<u8>()]), 1..6)) {
        let mut bytes = sample();
        for (place, value) in damage {
            *place.get_mut(&mut bytes) = value;
        }
        let size = bytes.len();
        if let Some(btf) = Btf::parse(bytes) {
            prop_assert!(btf.starts.len() <= size / 12);
            btf.member("net", "ns.inum");
            prop_assert!(btf.prototype("exit").is_none_or(|text| text.len() < 400 * MAX_STEPS));
        }
    }
}
