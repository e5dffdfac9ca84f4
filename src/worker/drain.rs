/// Where a draining worker stands with its question, "is the queue drained?"
#[derive(Clone, Copy, PartialEq)]
pub(super) enum DrainCheck {
    Due,
    InFlight,
    /// Jobs have arrived since the question was sent, so its answer will not count.
    Stale,
    NotYet,
    Drained,
}

impl DrainCheck {
    pub fn answered(&mut self, is_drained: bool) {
        *self = match *self {
            Self::Stale => Self::Due,
            _ if is_drained => Self::Drained,
            _ => Self::NotYet,
        };
    }

    pub fn claim_returned(&mut self, has_jobs: bool) {
        *self = match *self {
            Self::InFlight if !has_jobs => Self::InFlight,
            Self::InFlight | Self::Stale => Self::Stale,
            _ => Self::Due,
        };
    }
}
