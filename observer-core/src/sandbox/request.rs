/// A request to an adapter that events trigger. At most one is in flight, and all triggers that
/// come meanwhile lead to a single further request.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Request {
    #[default]
    Idle,
    InFlight,
    /// In flight, and triggered again since it was sent, so another must follow.
    Overtaken,
}

impl Request {
    pub fn is_in_flight(self) -> bool {
        self != Self::Idle
    }

    /// Returns whether the caller must send the request now.
    pub fn begin(&mut self) -> bool {
        let was_idle = *self == Self::Idle;
        *self = if was_idle {
            Self::InFlight
        } else {
            Self::Overtaken
        };
        was_idle
    }

    /// Returns whether another request must follow.
    pub fn finish(&mut self) -> bool {
        std::mem::take(self) == Self::Overtaken
    }
}
