"""How many jobs to claim ahead of those that run."""

HORIZON = 0.005
"""The work that may wait behind each slot, in seconds."""
MOST_AHEAD = 30
"""With the job that runs, that is few enough results for the server to commit together with the next claim."""
PATIENCE = 0.05
"""A job that has waited this long goes back, since another worker may be idle."""
WARM_UP = 16
MEMORY = 64
"""About how many jobs the mean looks back."""


class Pace:
    """Follows the time that jobs take, unless `fixed` says how many to claim ahead."""

    def __init__(self, concurrency: int, fixed: int | None) -> None:
        self._concurrency, self._fixed = concurrency, fixed
        self.is_adaptive = fixed is None
        self._timed, self._mean = 0, 0.0

    def record(self, seconds: float) -> None:
        self._timed += 1
        self._mean += (seconds - self._mean) / min(self._timed, MEMORY)

    def start_over(self) -> None:
        self._timed = 0

    def ahead(self) -> int:
        if self._fixed is not None:
            return self._fixed
        earned = self._timed - self._concurrency - WARM_UP
        fitting = self._concurrency * int(HORIZON / max(self._mean, 1e-6))
        return max(0, min(earned, fitting, MOST_AHEAD))
