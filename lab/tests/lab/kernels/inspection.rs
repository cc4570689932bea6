use anyhow::Result;
use lab::{Daemon, Lab, wait_until};
use serde_json::Value;

const HOOKS: [&str; 6] = ["addr4", "addr6", "dad_end", "dad_ok", "ns_gone", "ns_new"];

pub fn bpftool_shows_the_probes_until_the_daemon_ends(lab: &Lab) -> Result<()> {
    for (probes, letter, signal) in [("auto", 'f', libc::SIGKILL), ("kprobe", 'k', libc::SIGTERM)] {
        let mut daemon = Daemon::start(lab, &["--probes", probes, "--publish", "none"])?;

        let hooks = HOOKS.map(|hook| format!("podip_{letter}_{hook}"));
        assert_eq!(
            loaded(lab, "prog")?,
            [&["podip_exec".to_owned()][..], &hooks].concat()
        );
        assert!(loaded(lab, "map")?.contains(&"podip_events".to_owned()));
        let listing = bpftool(lab, &["prog", "dump", "xlated", "name", &hooks[0], "linum"])?;
        assert!(
            listing.contains("observer-ebpf/src/"),
            "no line info in:\n{listing}"
        );
        let counters = counters(lab)?;
        for counter in ["ring_drops", "truncated_execs", "read_errors"] {
            assert_eq!(counters[counter], 0, "{counter}");
        }

        daemon.signal(signal)?;
        daemon.wait()?;
        wait_until_unloaded(lab)?;
    }
    Ok(())
}

/// The counters by name, which bpftool can only know from our BTF.
pub fn counters(lab: &Lab) -> Result<Value> {
    let dump = bpftool(lab, &["map", "dump", "name", "podip_counters"])?;
    Ok(serde_json::from_str::<Value>(&dump)?[0]["value"].take())
}

pub fn wait_until_unloaded(lab: &Lab) -> Result<()> {
    wait_until("the probes to go", || {
        Ok(loaded(lab, "prog")?.is_empty() && loaded(lab, "map")?.is_empty())
    })
}

/// The sorted names of our programs or maps.
fn loaded(lab: &Lab, kind: &str) -> Result<Vec<String>> {
    let all: Vec<Value> = serde_json::from_str(&bpftool(lab, &["--json", kind, "show"])?)?;
    let names = all.iter().filter_map(|object| object["name"].as_str());
    let mut ours: Vec<_> = names
        .filter(|name| name.starts_with("podip_"))
        .map(String::from)
        .collect();
    ours.sort();
    Ok(ours)
}

fn bpftool(lab: &Lab, args: &[&str]) -> Result<String> {
    if lab.options().architecture() != tools::Architecture::HOST {
        return tools::run(lab.command("bpftool").args(args));
    }
    let files = tools::debian_with_dependencies("bpftool", &["bpftool"])?;
    let mut command = lab.command(files.program("bpftool")?);
    tools::run(
        command
            .env("LD_LIBRARY_PATH", files.library_path())
            .args(args),
    )
}
