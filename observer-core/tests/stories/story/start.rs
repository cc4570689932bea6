//! Takes the pod `web` through its start, up to the verdict.

use observer_core::*;

use super::*;

impl Story {
    /// A node whose pod `web` is known, a second after the daemon's start.
    pub fn watching(change: impl FnOnce(&mut Settings)) -> Self {
        let mut story = Self::with(change);
        story.step(Input::Apiserver(Ok(())));
        story.wait(1000);
        story.pod(&[]);
        story
    }

    pub fn execute(&mut self) {
        let (inode, at) = (netns("web").inode, self.now);
        self.events([Event::Exec { inode, at }]);
    }

    /// The pause program, the runtime's report, and the app half a second later.
    pub fn finish_start(&mut self) -> Verdict {
        self.execute();
        self.confirm("web", X);
        self.wait(500);
        self.start_app()
    }

    pub fn start_app(&mut self) -> Verdict {
        let created_at = self.now;
        self.wait(10);
        self.execute();
        let started_at = self.now;
        self.wait(1000);
        self.find_app(created_at, started_at);
        self.catch_up()
    }

    /// The apiserver has no newer version of the pod than the watch has shown.
    pub fn catch_up(&mut self) -> Verdict {
        if self.start().verdict.is_none() {
            self.tell_version("0");
        }
        self.start().verdict.expect("a verdict")
    }

    pub fn tell_version(&mut self, version: &str) {
        self.wait(2000);
        assert!(self.asks(|it| matches!(it, Effect::ReadVersion(_))));
        self.step(Input::Version(pod_of("web").name, Some(version.into())));
    }

    pub fn find_app(&mut self, created_at: Time, started_at: Time) {
        self.tell_container(FirstContainer::Started(ContainerTimes {
            created_at,
            started_at,
            clock_set_at: None,
        }));
    }

    /// Returns how many milliseconds it took the node to ask.
    pub fn tell_container(&mut self, first: FirstContainer) -> u128 {
        let is_question = |it: &Effect| matches!(it, Effect::FindApp { .. });
        let waited = self.sleep_until(is_question);
        assert!(self.asks(is_question));
        self.step(Input::App(pod_of("web").name, "web".into(), Some(first)));
        waited
    }

    pub fn start(&self) -> Start {
        self.node
            .starts_of(&pod_of("web").name)
            .last()
            .unwrap()
            .clone()
    }

    pub fn reasons(&self) -> Vec<&str> {
        let reason = |it: &Effect| {
            if let Effect::Warn(warning) = it {
                Some(warning.reason)
            } else {
                None
            }
        };
        self.effects.iter().filter_map(reason).collect()
    }
}
