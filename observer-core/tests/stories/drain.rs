//! Which batches of kernel events count as having gaps.

use observer_core::{drain::*, *};

/// A kernel that is silent, but for the losses that it is told to count.
struct Losses(Vec<()>);

impl KernelSources for Losses {
    type Event = ();

    fn read_netns(&mut self) -> Option<Reading> {
        None
    }

    fn drain_netlink(&mut self) -> (Vec<()>, bool) {
        (Vec::new(), false)
    }

    fn drain_ring(&mut self) -> Vec<()> {
        Vec::new()
    }

    fn count_losses(&mut self) -> Vec<()> {
        std::mem::take(&mut self.0)
    }
}

#[test]
fn a_loss_taints_its_own_batch_and_the_next_which_is_to_follow_at_once() {
    let (mut drain, mut kernel) = (Drain::default(), Losses(vec![()]));
    for expected in [(true, true), (true, false), (false, false)] {
        let batch = std::iter::repeat_with(|| drain.advance(&mut kernel)).find_map(|it| it);
        assert_eq!((batch.unwrap().has_gaps, drain.has_open_gap()), expected);
    }
}
