"""The options that say where independent jobs run."""

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from planmaps.jobs import Workers


def add_workers(parser: ArgumentParser) -> None:
    parser.add_argument("--workers", type=int, metavar="N", help="local processes (default: one for each core)")
    parser.add_argument("--cluster", metavar="ADDRESS", help="run on the Dask cluster with this scheduler instead")


def workers(args: Namespace) -> "Workers":
    from planmaps.jobs import Workers

    return Workers(args.workers, args.cluster)
