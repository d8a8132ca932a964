"""The errors hf-mcqa raises. A command prints one as a single message and exits with its status."""


class McqaError(Exception):
    """Base of all our errors."""

    exit_status = 2


class DataError(McqaError, ValueError):
    """A file or a question cannot be used as it is."""


class SettingsError(McqaError, ValueError):
    """A flag is wrong, or does not fit the others."""


class ModelError(McqaError):
    """The model cannot be loaded, or cannot do what was asked of it."""


class TrainingError(McqaError):
    """A run diverged, collapsed, or ran out of memory or disk."""

    exit_status = 1


class Interrupted(McqaError):
    """A signal stopped the run after it had saved a checkpoint."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.exit_status = 128 + signal_number
