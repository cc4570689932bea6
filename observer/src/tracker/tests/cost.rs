//! A measurement for `cargo xtask bench`.

use super::story::Story;
use crate::model::Observation;

#[test]
#[ignore = "a benchmark: run cargo xtask bench"]
fn cost_per_event() {
    const CYCLES: u32 = 20_000;
    let ip = |n: u32| std::net::Ipv4Addr::from_bits((10 << 24) + n).to_string();
    for resident in [100, 2500] {
        let mut story = Story::new();
        for n in 0..resident {
            let id = format!("{n:064}");
            story.add(&id, &id);
            story.assign(&id, &ip(n));
        }
        let started = std::time::Instant::now();
        for n in resident..resident + CYCLES {
            let id = format!("{n:064}");
            story.outputs.clear();
            story.add(&id, &id);
            story.assign(&id, &ip(n));
            story.see(Observation::Del(id.as_str().into()));
        }
        println!(
            "tracker {resident} {}",
            (started.elapsed() / (3 * CYCLES)).as_nanos()
        );
        assert_eq!(story.tracker.owners.len(), resident as usize);
    }
}
