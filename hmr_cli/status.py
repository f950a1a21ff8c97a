"""Exit statuses and error messages."""

import sys

DONE, FAILED, MISTAKE, INTERRUPTED = 0, 1, 2, 130


def complain(problem: object) -> None:
    """Prints an error without disturbing a progress bar."""
    from tqdm import tqdm

    tqdm.write(f"error: {problem}", file=sys.stderr)
