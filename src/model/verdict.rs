//! What the evidence says about a run. The sweep and a read of the job both decide here.

use std::time::Duration;

/// What storage holds for this run, and for no other attempt or prefix.
#[derive(Clone, Debug, PartialEq)]
pub enum Marker {
    Success,
    /// With the marker's text.
    Failure(String),
    /// Storage gave no answer, or it is not known which run to ask about. An unreadable marker is not a missing one.
    Unreadable(String),
    Absent,
}

/// What the runtime says about the run.
#[derive(Clone, Debug, PartialEq)]
pub enum Observed {
    Unreachable(String),
    /// There is no runtime to ask.
    External,
    NeverLaunched,
    /// With the reason, if something keeps it from making progress.
    Active(Option<String>),
    /// Shards are waiting for their turn, and there is room for one.
    RoomForShards,
    /// Every shard succeeded, and there is no finalizer yet.
    ShardsDone,
    Failed(String),
    /// The finalizer says that it succeeded.
    Finished,
    Gone,
}

/// How long things have taken, by the database's clock, and how long they may.
#[derive(Clone, Copy, Debug)]
pub struct Timing {
    pub age: Duration,
    pub timeout: Option<Duration>,
    /// Since the runtime was first seen finished or gone.
    pub quiet_for: Duration,
    pub grace: Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    /// `recovered` says that only the marker knew: the runtime could not vouch for the run.
    Completed {
        recovered: bool,
    },
    Failed(String),
    /// Nothing can be said, for this reason.
    Unchanged(String),
    Launch,
    Running(Option<String>),
    Finalize,
    /// The runtime is quiet, and the marker still has time to come.
    InGrace,
    Lost,
    TimedOut,
}

/// The first row that fits decides.
pub fn verdict(marker: Marker, runtime: Observed, timing: Timing) -> Verdict {
    let overdue = timing.timeout.is_some_and(|timeout| timing.age >= timeout);
    match (marker, runtime) {
        (Marker::Success, runtime) => {
            Verdict::Completed { recovered: !matches!(runtime, Observed::Active(_) | Observed::Finished) }
        }
        (Marker::Failure(text), _) => Verdict::Failed(text),
        (Marker::Unreadable(why), _) => Verdict::Unchanged(why),
        (Marker::Absent, Observed::Failed(why)) => Verdict::Failed(why),
        (Marker::Absent, _) if overdue => Verdict::TimedOut,
        (Marker::Absent, Observed::Unreachable(why)) => Verdict::Unchanged(why),
        (Marker::Absent, Observed::External) => Verdict::Unchanged("the external run has written no marker yet".into()),
        (Marker::Absent, Observed::NeverLaunched | Observed::RoomForShards) => Verdict::Launch,
        (Marker::Absent, Observed::Active(held_up)) => Verdict::Running(held_up),
        (Marker::Absent, Observed::ShardsDone) => Verdict::Finalize,
        (Marker::Absent, Observed::Finished | Observed::Gone) if timing.quiet_for < timing.grace => Verdict::InGrace,
        (Marker::Absent, Observed::Finished | Observed::Gone) => Verdict::Lost,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);
    const HOUR: Duration = Duration::from_secs(3600);
    const FRESH: Timing = Timing { age: MINUTE, timeout: Some(HOUR), quiet_for: Duration::ZERO, grace: MINUTE };
    const PAST_GRACE: Timing = Timing { quiet_for: MINUTE, ..FRESH };
    const OVERDUE: Timing = Timing { age: HOUR, ..PAST_GRACE };

    fn anything() -> impl Iterator<Item = (Observed, Timing)> {
        use Observed::*;
        [
            Unreachable("down".into()),
            External,
            NeverLaunched,
            Active(None),
            RoomForShards,
            ShardsDone,
            Failed("x".into()),
            Finished,
            Gone,
        ]
        .into_iter()
        .flat_map(|runtime| [FRESH, PAST_GRACE, OVERDUE].map(|timing| (runtime.clone(), timing)))
    }

    #[test]
    fn a_success_marker_completes_whatever_the_runtime_says() {
        for (runtime, timing) in anything() {
            assert!(matches!(verdict(Marker::Success, runtime, timing), Verdict::Completed { .. }));
        }
    }

    #[test]
    fn a_completion_is_a_recovery_only_when_the_runtime_cannot_vouch_for_it() {
        for (runtime, recovered) in [
            (Observed::Active(None), false),
            (Observed::Finished, false),
            (Observed::Gone, true),
            (Observed::External, true),
        ] {
            assert_eq!(verdict(Marker::Success, runtime, FRESH), Verdict::Completed { recovered });
        }
    }

    #[test]
    fn a_failure_marker_fails_with_its_text() {
        for (runtime, timing) in anything() {
            assert_eq!(verdict(Marker::Failure("no disk".into()), runtime, timing), Verdict::Failed("no disk".into()));
        }
    }

    #[test]
    fn an_unreadable_marker_changes_nothing_however_late() {
        for (runtime, timing) in anything() {
            assert_eq!(verdict(Marker::Unreadable("403".into()), runtime, timing), Verdict::Unchanged("403".into()));
        }
    }

    #[test]
    fn an_unreachable_or_external_runtime_changes_nothing_until_the_timeout() {
        for runtime in [Observed::Unreachable("down".into()), Observed::External] {
            let decide = |timing| verdict(Marker::Absent, runtime.clone(), timing);
            assert!(matches!(decide(PAST_GRACE), Verdict::Unchanged(_)));
            assert!(matches!(decide(Timing { timeout: None, ..OVERDUE }), Verdict::Unchanged(_)));
            assert_eq!(decide(OVERDUE), Verdict::TimedOut);
        }
    }

    #[test]
    fn shards_that_have_not_started_are_launched() {
        for runtime in [Observed::NeverLaunched, Observed::RoomForShards] {
            assert_eq!(verdict(Marker::Absent, runtime, PAST_GRACE), Verdict::Launch);
        }
    }

    #[test]
    fn an_active_run_is_running_until_the_timeout() {
        assert_eq!(verdict(Marker::Absent, Observed::Active(None), PAST_GRACE), Verdict::Running(None));
        assert_eq!(verdict(Marker::Absent, Observed::Active(None), OVERDUE), Verdict::TimedOut);
    }

    #[test]
    fn finished_shards_are_finalized() {
        assert_eq!(verdict(Marker::Absent, Observed::ShardsDone, FRESH), Verdict::Finalize);
    }

    #[test]
    fn a_run_that_the_runtime_failed_is_failed() {
        for timing in [FRESH, OVERDUE] {
            assert_eq!(verdict(Marker::Absent, Observed::Failed("oom".into()), timing), Verdict::Failed("oom".into()));
        }
    }

    #[test]
    fn a_finished_or_gone_run_is_lost_only_after_the_grace() {
        for runtime in [Observed::Finished, Observed::Gone] {
            assert_eq!(verdict(Marker::Absent, runtime.clone(), FRESH), Verdict::InGrace);
            assert_eq!(verdict(Marker::Absent, runtime, PAST_GRACE), Verdict::Lost);
        }
    }
}
