/// A request to an adapter. At most one is in flight, however often there is a reason for it.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Request {
    #[default]
    Idle,
    InFlight,
    /// There has been a new reason since it was sent, so another must follow.
    Overtaken,
}

impl Request {
    pub fn is_in_flight(self) -> bool {
        self != Self::Idle
    }

    /// Says whether to send the request now.
    pub fn begin(&mut self) -> bool {
        let was_idle = *self == Self::Idle;
        *self = if was_idle {
            Self::InFlight
        } else {
            Self::Overtaken
        };
        was_idle
    }

    /// Says whether another must follow.
    pub fn finish(&mut self) -> bool {
        std::mem::take(self) == Self::Overtaken
    }
}
