"""The one kind of error that users see without a traceback."""


class RefocalError(ValueError):
    """A mistake in a recipe or an input. The message names the cause and the remedy."""
