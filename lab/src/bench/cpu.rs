//! The machine's CPU: who may use it, and who did.

use std::fs;
use std::thread::{available_parallelism, sleep};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::cluster::{Lab, Service, wait_until};

/// /proc counts in hundredths of a second on every architecture that the lab runs on.
const MILLIS_PER_TICK: f64 = 10.0;
const QUIET_FOR: Duration = Duration::from_millis(500);
/// An idle lab takes about a third of this.
const QUIET_CORES: f64 = 0.25;

/// Keeps the clean-up after one run from being charged to the next.
pub fn wait_quiet() -> Result<()> {
    wait_until("the machine to fall quiet, as a benchmark needs", || {
        let (before, start) = (machine()?, Instant::now());
        sleep(QUIET_FOR);
        Ok((machine()? - before) / 1e3 < QUIET_CORES * start.elapsed().as_secs_f64())
    })
}

/// With `apart`, the control plane gets the first core and the node the others. Otherwise both get
/// all. What the runtime starts later inherits its cores.
pub fn share_cores(lab: &Lab, apart: bool) -> Result<()> {
    let last = available_parallelism()?.get() - 1;
    ensure!(
        !apart || last > 0,
        "keeping the cores apart takes two of them"
    );
    for service in Service::ALL {
        let cores = match (apart, service.is_on_node()) {
            (false, _) => format!("0-{last}"),
            (true, false) => "0".into(),
            (true, true) => format!("1-{last}"),
        };
        let pid = lab.service_pid(service)?.to_string();
        lab.run(&[
            "taskset",
            "--all-tasks",
            "--cpu-list",
            "--pid",
            &cores,
            &pid,
        ])?;
    }
    Ok(())
}

/// Milliseconds that a process on the node has used.
pub fn of_process(lab: &Lab, pid: i32) -> Result<f64> {
    process(&fs::read_to_string(
        lab.host_path(format!("/proc/{pid}/stat"))?,
    )?)
}

/// Milliseconds used, to the nanosecond, and turns on a core. A thread that has ended is left out.
pub fn of_threads(lab: &Lab, pid: i32) -> Result<(f64, f64)> {
    let (mut nanos, mut turns) = (0.0, 0.0);
    for thread in fs::read_dir(lab.host_path(format!("/proc/{pid}/task"))?)? {
        let counts = fs::read_to_string(thread?.path().join("schedstat"))?;
        nanos += sum_of_fields(&counts, &[0])?;
        turns += sum_of_fields(&counts, &[2])?;
    }
    Ok((nanos / 1e6, turns))
}

fn process(stat: &str) -> Result<f64> {
    // utime and stime, counted from the end of the name, which may hold spaces.
    let (_, fields) = stat.rsplit_once(')').context("not a process's stat")?;
    Ok(sum_of_fields(fields, &[11, 12])? * MILLIS_PER_TICK)
}

pub fn machine() -> Result<f64> {
    // user, nice, system, irq and softirq.
    Ok(sum_of_fields(&fs::read_to_string("/proc/stat")?, &[1, 2, 3, 6, 7])? * MILLIS_PER_TICK)
}

fn sum_of_fields(text: &str, positions: &[usize]) -> Result<f64> {
    let number = |&position| {
        let field = text.split_whitespace().nth(position);
        Ok(field.context("/proc lacks a CPU time")?.parse::<f64>()?)
    };
    positions.iter().map(number).sum()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_process_uses_its_own_user_and_system_time() {
        let stat = "7 (a) b) S 1 7 7 0 -1 4194560 900 0 0 0 12 30 500 600 20 0 9";
        assert_eq!(super::process(stat).ok(), Some(420.0));
        assert!(super::process("7 (a) S 1").is_err());
    }
}
