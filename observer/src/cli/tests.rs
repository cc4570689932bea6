use std::time::Duration;

use clap::CommandFactory;

use super::{Cli, values};

const MANUAL: &str = include_str!("../../../docs/configuration.md");

#[test]
fn the_parser_is_consistent() {
    Cli::command().debug_assert();
}

#[test]
fn the_manual_has_every_flag_as_the_help_gives_it_and_no_other() {
    let command = Cli::command();
    let flags: Vec<_> = command
        .get_subcommands()
        .flat_map(clap::Command::get_arguments)
        .collect();
    let mut rows = Vec::new();
    for flag in flags.iter().filter(|flag| flag.get_long().is_some()) {
        let help = flag.get_help().unwrap().to_string();
        let (help, stated) = help.split_once(" [default: ").unwrap_or((&help, ""));
        let default = flag
            .get_default_values()
            .first()
            .map(|value| format!("`{}`", value.display()));
        let default = default.unwrap_or(stated.trim_end_matches(']').to_owned());
        let choices: Vec<_> = flag
            .get_possible_values()
            .iter()
            .map(|value| value.get_name().to_owned())
            .collect();
        let value = match flag.get_value_names() {
            _ if !flag.get_action().takes_values() => String::new(),
            Some([name]) if choices.is_empty() => format!(" {name}"),
            _ => format!(" {}", choices.join("\\|")),
        };
        rows.push(
            format!(
                "| `--{}{value}` | {default} | {help} |",
                flag.get_long().unwrap()
            )
            .replace("|  |", "| |"),
        );
    }
    let missing: Vec<_> = rows
        .iter()
        .filter(|row| !MANUAL.contains(*row))
        .cloned()
        .collect();
    assert!(
        missing.is_empty(),
        "docs/configuration.md lacks:\n{}",
        missing.join("\n")
    );
    for line in MANUAL.lines().filter(|line| line.starts_with("| `--")) {
        assert!(rows.iter().any(|row| row == line), "no such flag: {line}");
    }
}

#[test]
fn listen_addresses_are_read_as_people_write_them() {
    for (text, address) in [
        ("9000", "[::]:9000"),
        (":9000", "[::]:9000"),
        (" 0.0.0.0:9000\r\n", "0.0.0.0:9000"),
        ("localhost:9000", "127.0.0.1:9000"),
        ("127.0.0.1", "127.0.0.1:9784"),
        ("::1", "[::1]:9784"),
    ] {
        assert_eq!(
            values::listen(text).unwrap().0,
            Some(address.parse().unwrap())
        );
    }
    assert_eq!(values::listen("OFF").unwrap().0, None);
    assert!(values::listen("99999").is_err());
}

#[test]
fn durations_take_units_or_mean_seconds() {
    for (text, millis) in [
        ("500ms", 500),
        ("1m30s", 90_000),
        ("2", 2_000),
        ("1.5s", 1_500),
        ("1 min", 60_000),
    ] {
        assert_eq!(
            values::duration(text).unwrap(),
            Duration::from_millis(millis)
        );
    }
    for text in ["", "-1s", "-1", "soon", "inf", "1,5x"] {
        assert!(values::duration(text).is_err(), "{text:?}");
    }
}

#[test]
fn namespaces_are_read_as_people_list_them() {
    let clean = values::namespaces("ci-*,shop").unwrap();
    for text in ["shop, CI-*", " ci-* shop,\r\n", "shop,,ci-*,shop"] {
        assert_eq!(values::namespaces(text).unwrap(), clean, "{text:?}");
    }
    for text in ["ci-?", "ci-.*", "a;b", &"a".repeat(64)] {
        assert!(values::namespaces(text).is_err(), "{text:?}");
    }
}

#[test]
fn a_bare_apiserver_address_means_https() {
    assert_eq!(
        values::url("[fd00::1]:6443").unwrap(),
        "https://[fd00::1]:6443/"
    );
    assert!(values::url("ftp://host").is_err());
}
