"""The arguments of `dect fit` that concern a network's training."""

import dataclasses
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from typing import Any

from planmaps.errors import PlanmapsError
from planmaps.progress import Progress

COHORT_HELP = "a table of scans with references: subject, the channels, and rsp, or labels and materials"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--cohort", metavar="CSV", help=f"for cyclegan: learn from {COHORT_HELP}")
    add_checkpoints(parser)


def add_checkpoints(parser: ArgumentParser) -> None:
    parser.add_argument("--checkpoints", metavar="DIR", help="for cyclegan: keep training's state there, to resume")


def configured(method: Any, args: Namespace) -> Any:
    if not args.checkpoints:
        return method
    if not hasattr(method, "checkpoints"):
        raise PlanmapsError(f"The method {method.name} keeps no checkpoints.")
    return dataclasses.replace(method, checkpoints=args.checkpoints)


def fit(method: Any, args: Namespace, calibrations: Sequence[Any], progress: Progress) -> Any:
    from planmaps.dect.cohort import read_cohort

    if not hasattr(method, "fit_cohort"):
        raise PlanmapsError(f"The method {method.name} learns from a phantom. A cohort is for --method cyclegan.")
    return method.fit_cohort(read_cohort(args.cohort), calibrations, progress=progress)
