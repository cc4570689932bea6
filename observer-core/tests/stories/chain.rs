//! How the gate joins and leaves the CNI chain.

use std::time::Duration;

use observer_core::{chain::*, *};
use serde_json::Value;

pub const LIST: &str = "{ \"name\": \"net\", \"cniVersion\": \"1.0.0\",\r\n\t\"plugins\": [ {\"type\": \"bridge\"} ] }";
pub const NET_DROP_IN: &str = "net/zz-podip-observer.conf";

pub fn files(texts: &[(&str, &str)]) -> Files {
    let file = |&(name, text): &(&str, &str)| {
        (
            name.into(),
            File {
                text: text.into(),
                mode: 0o640,
                fault: None,
            },
        )
    };
    texts.iter().map(file).collect()
}

pub fn entry(strict: bool) -> ChainEntry {
    let mut settings = GateSettings::default();
    settings.strictness.strict = strict;
    ChainEntry::new(&settings, "/run/gate.sock".into())
}

pub fn host(loads_drop_ins: bool) -> Host<'static> {
    Host {
        conf_dir: "/net.d",
        bin_dir: "/bin",
        runtime: RuntimeTraits {
            loads_drop_ins,
            chooses_network: false,
        },
        conf_dir_outlives_reboot: true,
        bin_dir_outlives_reboot: true,
        searches_bin_dir: None,
        has_plugin: &|_| true,
        is_alive: &|_| true,
        last_drop_in: None,
    }
}

pub fn leave(files: &Files) -> Files {
    chain::leave(files, &|_| true)
}

pub fn joined(files: &Files, strict: bool, host: &Host) -> Files {
    let (joined, outcome) = join(files, &entry(strict), host);
    assert!(outcome.is_ok(), "{outcome:?}");
    assert_eq!(
        join(&joined, &entry(strict), host).0,
        joined,
        "a second look changes something"
    );
    joined
}

pub fn plugins(file: &File) -> Vec<Value> {
    let list: Value = serde_json::from_str(&file.text).unwrap();
    list["plugins"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it["type"].clone())
        .collect()
}

#[test]
fn where_drop_ins_load_nobodys_file_changes() {
    let before = files(&[("10-a.conflist", LIST)]);
    let mut after = joined(&before, true, &host(true));
    assert_eq!(leave(&after), before);
    assert!(after.remove(NET_DROP_IN).is_some());
    assert_eq!(after, before);
}

#[test]
fn elsewhere_the_list_in_use_gains_an_entry_and_leaving_restores_every_byte() {
    let inlined_only = LIST.replacen('{', r#"{"loadOnlyInlinedPlugins": true,"#, 1);
    for (list, loads_drop_ins) in [(LIST, false), (&inlined_only, true)] {
        let before = files(&[("10-a.conflist", list), ("20-b.conflist", LIST)]);
        let after = joined(&before, false, &host(loads_drop_ins));
        assert_eq!(
            plugins(&after["10-a.conflist"]),
            ["bridge", "podip-observer"]
        );
        assert_eq!(after["20-b.conflist"], before["20-b.conflist"]);
        assert_eq!(leave(&after), before);
    }
}

fn persistence_problem(files: &Files, host: &Host) -> Option<String> {
    join(files, &entry(true), host)
        .1
        .unwrap()
        .persistence_problem
}

#[test]
fn a_strict_entry_that_would_not_outlive_a_reboot_joins_and_is_a_problem() {
    let before = files(&[("10-a.conflist", LIST)]);
    let in_memory = |bin_dir_outlives_reboot| Host {
        conf_dir_outlives_reboot: false,
        bin_dir_outlives_reboot,
        ..host(true)
    };
    for (host, lost) in [
        (host(false), "entry"),
        (in_memory(true), "entry"),
        (in_memory(false), "binary"),
    ] {
        assert_ne!(joined(&before, true, &host), before);
        let problem = persistence_problem(&before, &host).unwrap();
        assert!(problem.contains(&format!("its {lost}")) && problem.contains("reboot"));
    }
    assert_eq!(persistence_problem(&before, &host(true)), None);
}

#[test]
fn the_printed_entry_makes_strict_last_and_goes_when_the_gate_is_turned_down() {
    let before = files(&[("10-a.conflist", LIST)]);
    let problem = persistence_problem(&before, &host(false)).unwrap();
    let printed = &problem[problem.find('{').unwrap()..];
    let theirs = files(&[(
        "10-a.conflist",
        &LIST.replace(" ] }", &format!(", {printed}]}}")),
    )]);
    assert_eq!(joined(&theirs, true, &host(false)), theirs);
    assert_eq!(persistence_problem(&theirs, &host(false)), None);

    let turned_down = &joined(&theirs, false, &host(false))["10-a.conflist"];
    assert_eq!(plugins(turned_down), ["bridge", "podip-observer"]);
    assert!(!turned_down.text.contains(r#""strict":true"#));
}

#[test]
fn a_strict_drop_in_stays_while_the_list_is_missing_or_half_written() {
    let mut found = joined(&files(&[("10-a.conflist", LIST)]), true, &host(true));
    found.remove("10-a.conflist");
    for list in [&[][..], &[("10-a.conflist", "{\"name\":")]] {
        found.extend(files(list));
        let (after, outcome) = join(&found, &entry(true), &host(true));
        assert!(outcome.is_err() && after.contains_key(NET_DROP_IN));
    }
}

#[test]
fn a_list_in_a_version_that_the_gate_does_not_speak_is_left_alone() {
    for version in ["", "0.2.0", "2.0.0"] {
        let before = files(&[("10-a.conflist", &LIST.replace("1.0.0", version))]);
        let (after, outcome) = join(&before, &entry(false), &host(true));
        assert_eq!(after, before);
        assert!(
            outcome
                .unwrap_err()
                .to_string()
                .contains(&format!("{version:?}"))
        );
    }
}

#[test]
fn no_entry_is_written_whose_binary_the_runtime_would_not_find() {
    let before = files(&[("10-a.conflist", LIST)]);
    let elsewhere = Host {
        searches_bin_dir: Some(false),
        ..host(true)
    };
    let in_memory = Host {
        bin_dir_outlives_reboot: false,
        ..host(true)
    };
    for host in [elsewhere, in_memory] {
        let (after, outcome) = join(&before, &entry(false), &host);
        assert_eq!((after, outcome.is_err()), (before.clone(), true));
    }
}

#[test]
fn a_fight_over_the_list_ends_after_a_few_tries_but_a_new_list_is_joined() {
    let (mut rejoins, undone) = (
        Rejoins::new(&entry(false)),
        files(&[("10-a.conflist", LIST)]),
    );
    let second = |count| Time(0) + Duration::from_secs(count);
    let tries = (0..100)
        .filter(|&it| rejoins.request_write(&undone, second(it)))
        .count();
    assert!((2..10).contains(&tries), "{tries}");
    assert!(rejoins.request_write(&files(&[("05-b.conflist", LIST)]), second(101)));
}

#[test]
fn drop_ins_are_known_by_the_runtimes_version() {
    for (runtime, loads) in [
        ("containerd 1.6.20~ds1", false),
        ("containerd v2.0.5", false),
        ("containerd v2.1.4-k3s1", true),
        ("containerd 2.4.2+unknown", true),
        ("cri-o 1.32.9", false),
        ("cri-o 1.33.0", true),
        ("docker 28.0.1", false),
    ] {
        assert_eq!(
            RuntimeTraits::of(runtime).loads_drop_ins,
            loads,
            "{runtime}"
        );
    }
}

#[test]
fn the_runtime_is_up_to_date_only_with_the_same_socket_strictness_and_timeout() {
    let parse = |fields: &str| {
        let mut entry = serde_json::json!({"type": "podip-observer", "socket": "/a", "timeoutMs": 5000, "strict": true, "file": "/f"});
        crate::story::merge(&mut entry, &serde_json::from_str(fields).unwrap());
        ChainEntry::parse(&entry.to_string()).unwrap()
    };
    let wanted = parse("{}");
    assert_eq!(wanted.timeout(), Duration::from_secs(5));
    for (fields, is_in_effect) in [
        ("{}", true),
        (r#"{"socket": "/b"}"#, false),
        (r#"{"strict": false}"#, false),
        (r#"{"lenientNamespaces": ["dns"]}"#, false),
        (r#"{"includedNamespaces": ["team-*"]}"#, false),
        (r#"{"includedNamespaces": ["team-a", "*"]}"#, true),
        (r#"{"strictNamespaces": ["pay"]}"#, false),
        (r#"{"timeoutMs": 1}"#, false),
        (r#"{"timeoutMs": 1, "file": null}"#, true),
    ] {
        assert_eq!(
            parse(fields).is_in_effect_for(&wanted),
            is_in_effect,
            "{fields}"
        );
    }
}

#[test]
fn a_strict_gate_covers_the_included_and_strict_namespaces_but_the_lenient() {
    let strictness = Strictness {
        strict: true,
        included_namespaces: ["team-*", "shop", "wiki"].into_iter().collect(),
        strict_namespaces: ["team*", "shop*"].into_iter().collect(),
        lenient_namespaces: ["*-system"].into_iter().collect(),
    };
    let names = [
        "team-",
        "team-a",
        "team-a-system",
        "my-team-a",
        "shop",
        "shops",
        "wiki",
    ];
    let covered = Vec::from_iter(names.into_iter().filter(|it| strictness.covers(it)));
    assert_eq!(covered, ["team-", "team-a", "shop"]);
}

#[test]
fn istio_is_found_wherever_a_network_runs_it() {
    for (text, has_istio) in [
        (
            r#"{"plugins": [{"type": "ptp"}, {"type": "istio-cni"}]}"#,
            true,
        ),
        (
            r#"{"Plugins": [{"Type": "istio-cni"}, {"type": "portmap"}]}"#,
            true,
        ),
        (
            r#"{"type": "multus", "delegates": [{"plugins": [{"type": "istio-cni"}]}]}"#,
            true,
        ),
        (
            r#"{"name": "istio-cni", "plugins": [{"type": "bridge"}]}"#,
            false,
        ),
    ] {
        assert_eq!(
            Network::parse(text).unwrap().has_istio(),
            has_istio,
            "{text}"
        );
    }
    let thick = r#"{"type": "multus-shim", "clusterNetwork": "/host/etc/cni/net.d/10-x.conflist"}"#;
    assert_eq!(
        Network::parse(thick).unwrap().delegate(),
        Some("10-x.conflist")
    );
}

#[test]
fn only_networks_and_what_was_set_aside_are_read() {
    let names = [
        "a.conf",
        "a.conf.podip-observer",
        "a.conf.bak",
        "net/a.conf",
    ];
    assert_eq!(names.map(is_relevant), [true, true, false, false]);
}

#[test]
fn a_name_that_could_lead_out_of_the_directory_gets_no_drop_in() {
    for name in ["..", "a/../b"] {
        let before = files(&[(
            "10-a.conflist",
            &LIST.replace("\"net\"", &format!("{name:?}")),
        )]);
        assert!(joined(&before, false, &host(true)).keys().eq(before.keys()));
    }
}

#[test]
fn only_a_higher_version_that_we_do_not_speak_keeps_the_gate_out() {
    for (other, joins) in [("0.2.0", true), ("2.0.0", false)] {
        let list = LIST.replacen('{', &format!(r#"{{"cniVersions": ["{other}"],"#), 1);
        let (_, outcome) = join(
            &files(&[("10-a.conflist", &list)]),
            &entry(false),
            &host(true),
        );
        assert_eq!(outcome.is_ok(), joins);
    }
}

#[test]
fn behind_an_obstacle_only_a_strict_entry_stays() {
    let newer = |files: &mut Files| {
        let list = files.get_mut("10-a.conflist").unwrap();
        list.text = list.text.replace("1.0.0", "2.0.0");
    };
    for strict in [true, false] {
        let mut present = joined(&files(&[("10-a.conflist", LIST)]), strict, &host(true));
        newer(&mut present);
        let (meanwhile, _) = join(&present, &entry(strict), &host(true));
        assert_eq!(meanwhile.contains_key(NET_DROP_IN), strict);
    }
}

#[test]
fn a_lost_fight_is_tried_once_every_five_minutes_and_an_entry_that_lasts_is_no_fight() {
    let undone = files(&[("10-a.conflist", LIST)]);
    let tries = |seconds: &mut dyn Iterator<Item = u64>| {
        let mut rejoins = Rejoins::new(&entry(false));
        let at = |second| Time(0) + Duration::from_secs(second);
        Vec::from_iter(seconds.filter(|&second| rejoins.request_write(&undone, at(second))))
    };
    assert_eq!(tries(&mut (0..700)), [0, 1, 2, 3, 4, 304, 604]);
    assert_eq!(tries(&mut (0..150).step_by(15)).len(), 10);
}

#[test]
fn an_entry_names_its_file_and_needs_its_binary_beside_the_lists_first_plugin() {
    let host = Host {
        has_plugin: &|plugin| plugin == "bridge",
        ..host(true)
    };
    let files = joined(&files(&[("10-a.conflist", LIST)]), false, &host);
    let entry: Value = serde_json::from_str(&files[NET_DROP_IN].text).unwrap();
    assert_eq!(entry["file"], "/net.d/net/zz-podip-observer.conf");
}
