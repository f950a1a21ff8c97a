"""The record of whom a network has seen, so that a score on the same people can be flagged."""

from collections.abc import Mapping, Sequence

Seen = dict[str, list[str]]
"""Datasets, each with its subjects where it names them."""


def merge_seen(*records: Mapping[str, Sequence[str]]) -> Seen:
    merged: Seen = {}
    for record in records:
        for dataset, subjects in record.items():
            merged[dataset] = list(dict.fromkeys([*merged.get(dataset, []), *subjects]))
    return merged


def overlap(trained: Mapping[str, Sequence[str]], tested: Mapping[str, Sequence[str]]) -> Seen:
    """Returns what is in both. A dataset that names no subjects overlaps as a whole."""
    if "muco" in trained:  # its composites show 3DHP's performers, and do not say which
        trained = {**trained, "3dhp": []}
    found = [
        {dataset: shared}
        for dataset, subjects in tested.items()
        for other, seen in trained.items()
        if _family(other) == _family(dataset)
        and ((shared := [subject for subject in subjects if subject in seen]) or not (subjects and seen))
    ]
    return merge_seen(*found)


def _family(dataset: str) -> str:
    # Every level and version of the synthetic scenes draws on the same performers.
    return "synthetic" if dataset.startswith("synthetic-v") else dataset
