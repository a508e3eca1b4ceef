"""The errors that reach a user as a message rather than as a traceback."""


class InputError(ValueError):
    """What the user gave cannot be used. The message names the cause and the cure."""


class RunError(RuntimeError):
    """The input was fine, but the work could not be done."""


class DiskFault(RunError):
    """A compile failed for want of a sound cache or of space. That says nothing about the configuration."""
