"""The failures of a GPU's driver."""

from treadle.support.errors import Error


class DriverError(Error):
    """`problem` is the message without its `error:`, for use in another."""

    def __init__(self, problem: str) -> None:
        super().__init__(problem)
        self.problem = problem

    def __str__(self) -> str:
        return f"error: {self.problem}"
