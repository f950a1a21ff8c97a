"""The errors that mean a mistake in what the caller supplied."""


class InputError(ValueError):
    """Bad input. The message names the file or field, and the fix."""


class MissingFileError(InputError, FileNotFoundError):
    """A file that the caller named, or must supply, is not there."""
