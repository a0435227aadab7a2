"""The two ways a command fails. The command line prints the message alone, with no traceback."""


class InputError(ValueError):
    """Something the user gave is wrong (exit code 2). The message names the cause and the remedy."""


class RunError(RuntimeError):
    """Work that had started could not go on (exit code 1)."""
