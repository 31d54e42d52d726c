"""planmaps methods"""

from argparse import Namespace
from dataclasses import asdict
from typing import Any

from planmaps.cli import common
from planmaps.errors import PlanmapsError
from planmaps.methods import TABLE


def register(commands: Any) -> None:
    parser = common.add_command(commands, "methods", run, "list the methods, or the options of one")
    parser.add_argument("name", nargs="?", metavar="METHOD")


def run(args: Namespace) -> None:
    if args.name is None:
        table = [{"job": row.job, "method": row.name, "summary": row.summary} for row in TABLE]
        common.show(args, {"methods": table}, common.text_table(table))
        return
    found = [row for row in TABLE if row.name == args.name.lower()]
    if not found:
        raise PlanmapsError(f"There is no method {args.name!r}. `planmaps methods` lists them.")
    lines = []
    for row in found:
        lines.append(f"{row.job} {row.name}: {row.summary}")
        for option in row.options:
            choices = f" ({', '.join(map(str, option.choices))})" if option.choices else ""
            lines.append(f"  --set {option.name}={option.default}{choices}\n      {option.help}")
    common.show(args, {row.job: [asdict(option) for option in row.options] for row in found}, "\n".join(lines))
