"""The two ways in which a job ends without a result."""


class PlanmapsError(ValueError):
    """A refusal. The message names the cause and what to do, and is fit to show to a user."""


class Cancelled(BaseException):
    """Raised by a progress callback to end a job. Like KeyboardInterrupt, `except Exception` lets it pass."""
