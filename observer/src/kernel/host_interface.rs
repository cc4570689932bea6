//! Finds the node's end of a sandbox's veth, on a thread of its own. Link queries wait for the
//! kernel's RTNL lock, which a burst of pods keeps busy, and no address should wait with them.

use std::{io, sync::Arc, sync::mpsc};

use tokio::sync::mpsc::Sender;

use super::{netlink::Query, netns::Handle};
use crate::model::{Observation, PRIMARY_INTERFACE, SandboxId};

const QUEUE: usize = 1024;

/// A sandbox's netns, as it was last resolved.
pub struct Question {
    pub sandbox: SandboxId,
    pub netns_path: Arc<str>,
    pub inode: u32,
    pub nsid: i32,
}

/// The thread ends when the returned queue is dropped.
pub fn spawn(observations: Sender<Vec<Observation>>) -> io::Result<mpsc::SyncSender<Question>> {
    let mut query = Query::open()?;
    let (queue, questions) = mpsc::sync_channel::<Question>(QUEUE);
    let answer_all = move || {
        questions
            .iter()
            .filter_map(|question| answer(&mut query, question))
            .try_for_each(|observation| observations.blocking_send(vec![observation]))
    };
    std::thread::Builder::new()
        .name("host-interface".into())
        .spawn(answer_all)?;
    Ok(queue)
}

/// `None` for other link types, and for a netns that has gone.
fn answer(query: &mut Query, question: Question) -> Option<Observation> {
    let netns = Handle::open(&*question.netns_path)
        .ok()?
        .filter(|netns| netns.inode == question.inode)?;
    let inside = Query::link_inside(&netns, PRIMARY_INTERFACE).ok()??;
    let outside = query.link_at(inside.peer_index?).ok()??;
    let points_back =
        outside.peer_index == Some(inside.index) && outside.peer_nsid == Some(question.nsid);
    points_back.then(|| Observation::HostInterface {
        sandbox: question.sandbox,
        name: outside.name.into(),
    })
}
