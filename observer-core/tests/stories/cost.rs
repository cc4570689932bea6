//! A measurement for `cargo xtask bench`.

use std::{net::Ipv4Addr, time::Instant};

use crate::story::Story;

#[test]
#[ignore = "a benchmark: run cargo xtask bench"]
fn cost_per_event() {
    const CYCLES: u32 = 20_000;
    /// The ADD, a reading, the address and the DEL.
    const EVENTS: u32 = 4;
    for resident in [100, 2500] {
        let mut story = Story::new();
        let open = |story: &mut Story, n: u32| {
            let id = format!("{n:063}x");
            story.effects.clear();
            story.open(&id, &Ipv4Addr::from_bits((10 << 24) + n).to_string());
            id
        };
        (0..resident).for_each(|n| drop(open(&mut story, n)));
        let started = Instant::now();
        for n in resident..resident + CYCLES {
            let id = open(&mut story, n);
            story.del(&id);
        }
        println!(
            "tracker {resident} {}",
            (started.elapsed() / (EVENTS * CYCLES)).as_nanos()
        );
        assert_eq!(story.node.health().provisional, resident);
    }
}
