"""The errors that users can cause and mend. Commands print them without a traceback."""


class WorkbenchError(ValueError):
    """Bad input or settings. The message names the cause."""

    exit_status = 2


class StoreError(WorkbenchError):
    """A population's folder cannot be read or written. The message names the file and a remedy."""


class WorkbenchWarning(UserWarning):
    """The call went on, but its result may not be what was meant."""


class PopulationWarning(WorkbenchWarning):
    """Some runs of a population were left out, so its tables are incomplete."""
