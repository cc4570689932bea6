/// A question that is open at most once, however often there is a reason to ask it.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Question {
    #[default]
    Closed,
    Open,
    /// Something has happened since it was asked, so it must be asked again.
    Overtaken,
}

impl Question {
    pub fn is_open(self) -> bool {
        self != Self::Closed
    }

    /// Says whether to send it now.
    pub fn ask(&mut self) -> bool {
        let is_new = !self.is_open();
        *self = if is_new { Self::Open } else { Self::Overtaken };
        is_new
    }

    /// Says whether the answer is the latest word.
    pub fn answer(&mut self) -> bool {
        std::mem::take(self) != Self::Overtaken
    }
}
