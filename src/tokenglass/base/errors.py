"""The errors that tokenglass raises on purpose. Each message names the cause and the remedy."""


class TokenglassError(Exception):
    """Something went wrong that the message explains in full."""


class InputError(TokenglassError, ValueError):
    """A prompt, setting or file cannot be used as given."""


class ModelError(InputError):
    """A model cannot be found, read or run."""


class AlreadyQuantisedError(InputError):
    """Quantising was asked of a model that is stored quantised."""


class ContextLengthError(InputError):
    """A prompt has more tokens than the context holds."""
