"""What stops a run that was set up rightly."""


class TrainingError(RuntimeError):
    """The run cannot go on for now. Its checkpoints are unharmed, and the message says what to do."""


class DivergedError(TrainingError):
    """The loss, a gradient or a weight stopped being finite."""
