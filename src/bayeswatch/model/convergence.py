"""The convergence report of an EM run."""

from dataclasses import dataclass

from bayeswatch.formatting import format_count, format_number


@dataclass(frozen=True, repr=False)
class Convergence:
    """The progress of EM. Its objective is the log-likelihood plus `pseudocount × log p` for each fitted cell."""

    converged: bool
    """Whether the best run stopped at the tolerance, and not at the iteration limit."""
    objectives: tuple[float, ...]
    """The objective at the start of each iteration of the best run. It never decreases."""
    log_likelihood: float
    """The observed-data log-likelihood at the start of its last iteration."""
    runs: tuple[float, ...] = ()
    """The last objective of each run, restarts included."""

    @property
    def iterations(self) -> int:
        """The number of iterations of the best run."""
        return len(self.objectives)

    def __repr__(self) -> str:
        outcome = "converged" if self.converged else "had not converged"
        restarts = f"; the best of {len(self.runs)} runs" if len(self.runs) > 1 else ""
        iterations, log_likelihood = format_count(self.iterations, "iteration"), format_number(self.log_likelihood, 6)
        return f"EM {outcome} after {iterations}, at a log-likelihood of {log_likelihood}{restarts}"
