//! The gate beside the other programs that write the CNI's directory.

use observer_core::{chain::*, *};

use crate::chain::{LIST, NET_DROP_IN, entry, files, host, joined, leave, plugins};

const THIN: &str = r#"{"cniVersion": "0.3.1", "Name": "multi", "Type": "multus"}"#;
const THICK: &str = r#"{"type": "multus-shim", "clusterNetwork": "/host/net.d/10-a.conflist"}"#;

#[test]
fn a_lone_file_is_left_alone() {
    for (strict, lone) in [
        (false, THIN),
        (true, THIN),
        (true, &THICK.replace("10-a", "gone")),
    ] {
        let before = files(&[("00-multus.conf", lone), ("10-a.conflist", LIST)]);
        let (after, outcome) = join(&before, &entry(strict), &host(true));
        assert_eq!(after, before);
        assert_eq!(
            outcome,
            Err(Obstacle::LonePlugin("/net.d/00-multus.conf".into()))
        );
    }
}

#[test]
fn behind_thick_multus_the_gate_joins_the_delegate_and_strict_names_the_way_around() {
    let before = files(&[
        ("00-multus.conf", THICK),
        ("05-b.conflist", "{}"),
        ("10-a.conflist", LIST),
    ]);
    assert!(joined(&before, true, &host(true)).contains_key(NET_DROP_IN));
    let edited = joined(&before, true, &host(false));
    assert_eq!(
        plugins(&edited["10-a.conflist"]),
        ["bridge", "podip-observer"]
    );
    assert_eq!(leave(&edited), before);
    for strict in [true, false] {
        let joined = join(&before, &entry(strict), &host(true)).1.unwrap();
        assert_eq!(joined.bypass_problem.is_some(), strict);
    }
}

#[test]
fn what_an_earlier_release_set_aside_comes_back_only_while_its_plugin_is_alive() {
    let theirs = files(&[("10-a.conflist", LIST)]);
    let with =
        |more: &[(&str, &str)]| Files::from_iter(theirs.clone().into_iter().chain(files(more)));
    let aside = ("00-multus.conf.podip-observer", THIN);
    let wrapper = ("00-multus.conf.podip-observer.conflist", LIST);

    assert_eq!(
        leave(&with(&[aside, wrapper])),
        with(&[("00-multus.conf", THIN)])
    );
    let newer = ("00-multus.conf", THICK);
    assert_eq!(leave(&with(&[newer, aside, wrapper])), with(&[newer]));

    let uninstalled = Host {
        is_alive: &|plugin| plugin != "multus",
        ..host(true)
    };
    let migrated = joined(&with(&[aside, wrapper]), true, &uninstalled);
    assert!(migrated.contains_key(NET_DROP_IN));
    assert_eq!(leave(&migrated), with(&[aside]));
}

#[test]
fn the_entry_stays_where_it_is_only_before_plugins_that_are_harmless() {
    for (follower, stays) in [
        ("linkerd-cni", true),
        ("istio-cni", false),
        ("unknown", false),
    ] {
        let mut found = joined(&files(&[("10-a.conflist", LIST)]), true, &host(false));
        let list = found.get_mut("10-a.conflist").unwrap();
        let mut rewritten: serde_json::Value = serde_json::from_str(&list.text).unwrap();
        (rewritten["plugins"].as_array_mut().unwrap()).push(serde_json::json!({"type": follower}));
        list.text = format!("{rewritten:#}");

        let after = joined(&found, true, &host(false));
        assert_eq!(after == found, stays, "{follower}");
        assert_eq!(plugins(&after["10-a.conflist"])[2] == follower, stays);
    }
}

#[test]
fn a_drop_in_is_back_before_the_list_of_an_installer_that_emptied_the_directory() {
    let last_drop_in = Some(&NET_DROP_IN.to_owned());
    let host = Host {
        last_drop_in,
        ..host(true)
    };
    let (after, _) = join(&Files::new(), &entry(true), &host);
    assert!(after.keys().eq([NET_DROP_IN]));
}

#[test]
fn a_strict_gate_outlasts_an_installer_that_restarts_but_not_one_that_fights() {
    let (mut rejoins, undone) = (
        Rejoins::new(&entry(true)),
        files(&[("10-a.conflist", LIST)]),
    );
    let tries = (0..1000)
        .filter(|&it| rejoins.request_write(&undone, Time(it)))
        .count();
    assert!((50..200).contains(&tries), "{tries}");
}

#[test]
fn a_file_that_cannot_be_read_matters_only_if_it_is_in_use() {
    for (name, joins) in [
        ("99-old.conf", true),
        ("00-new.conf", false),
        ("00-new.conflist", false),
    ] {
        let mut before = files(&[("10-a.conflist", LIST)]);
        let fault = Some("not UTF-8".to_owned());
        before.insert(
            name.into(),
            File {
                fault,
                ..File::default()
            },
        );
        let (after, outcome) = join(&before, &entry(false), &host(false));
        assert_eq!(
            outcome.is_err_and(|it| it.to_string().contains("not UTF-8")),
            !joins
        );
        assert_eq!(leave(&after), before);
    }
}

#[test]
fn a_list_of_nothing_but_drop_ins_gets_one_more() {
    let before = files(&[("10-a.conflist", r#"{"name": "net", "cniVersion": "1.1.0"}"#)]);
    assert!(joined(&before, true, &host(true)).contains_key(NET_DROP_IN));
    assert!(join(&before, &entry(true), &host(false)).1.is_err());
}

#[test]
fn under_cri_o_the_gate_is_in_whichever_list_that_can_choose() {
    let broken = LIST.replace("bridge", "absent").replace("net", "first");
    let other = LIST.replace("net", "other");
    let before = files(&[
        ("05-x.conflist", &broken),
        ("10-a.conflist", LIST),
        ("20-b.conflist", &other),
    ]);
    let cri_o = |version| Host {
        runtime: RuntimeTraits::of(&format!("cri-o {version}")),
        has_plugin: &|plugin| plugin == "bridge",
        ..host(false)
    };
    let edited = joined(&before, false, &cri_o("1.32.0"));
    let changed = edited.keys().filter(|it| edited[*it] != before[*it]);
    assert!(changed.eq(["10-a.conflist"]));
    let dropped_in = joined(&before, false, &cri_o("1.33.0"));
    assert!(
        dropped_in.contains_key(NET_DROP_IN)
            && dropped_in.contains_key("other/zz-podip-observer.conf")
    );
}

#[test]
fn only_a_ready_sandbox_that_is_labelled_so_turns_the_gate_off_or_down() {
    for (label, is_ready, standing) in [
        (Some("off"), true, Standing::TurnedOff),
        (Some("on"), true, Standing::TurnedDown),
        (Some("off"), false, Standing::Strict),
        (Some("strict"), true, Standing::Strict),
        (None, true, Standing::Strict),
    ] {
        assert_eq!(Standing::of_sandbox(label, is_ready), standing);
    }
}
