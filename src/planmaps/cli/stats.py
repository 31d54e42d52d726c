"""planmaps stats"""

from argparse import ArgumentParser, Namespace
from typing import Any

from planmaps.cli import common


def register(commands: Any) -> None:
    summary = "cohort statistics on a table of results"
    actions = commands.add_parser("stats", help=summary, description=summary).add_subparsers(
        metavar="ACTION", required=True
    )
    compare = common.add_command(
        actions, "compare", _compare, "compare methods: Friedman, then paired t or Wilcoxon with Bonferroni"
    )
    compare.add_argument("tables", nargs="+", metavar="TABLE", help="columns case, method and one for each metric")
    add_choice_of_tests(compare)

    correlate = common.add_command(actions, "correlate", _correlate, "Pearson's and Spearman's correlation")
    correlate.add_argument("table", metavar="TABLE")
    correlate.add_argument("columns", nargs=2, metavar="COLUMN")

    groups = common.add_command(actions, "groups", _groups, "whether two groups match: Welch's t or Fisher's test")
    groups.add_argument("table", metavar="TABLE")
    groups.add_argument("columns", nargs="+", metavar="COLUMN", help="such as age and sex")
    groups.add_argument("--by", required=True, metavar="COLUMN", help="the column that names the two groups")
    for parser in (compare, correlate, groups):
        common.add_output(parser, required=False)


def add_choice_of_tests(parser: ArgumentParser) -> None:
    parser.add_argument("--metric", action="append", default=[], metavar="COLUMN", help="only this one; repeatable")
    parser.add_argument("--against", metavar="METHOD", help="test each method against this one, not all pairs")


def _compare(args: Namespace) -> None:
    from planmaps.evaluate.results import Results

    _deliver(args, Results.read(args.tables).compare(args.metric, args.against))


def _correlate(args: Namespace) -> None:
    from planmaps.evaluate.results import correlate_columns

    _deliver(args, {"correlations": correlate_columns(args.table, *args.columns)})


def _groups(args: Namespace) -> None:
    from planmaps.evaluate.results import compare_groups

    _deliver(args, {"groups": compare_groups(args.table, args.by, args.columns)})


def _deliver(args: Namespace, tables: dict[str, list[dict[str, Any]]]) -> None:
    from planmaps.io.output import new_folder
    from planmaps.io.tables import write_table

    filled = {name: rows for name, rows in tables.items() if rows}
    if args.output:
        with new_folder(args.output, args.overwrite) as folder:
            for name, rows in filled.items():
                write_table(folder / f"{name}.csv", rows)
    text = "\n\n".join(f"{name.capitalize()}\n{common.text_table(rows, 4)}" for name, rows in filled.items())
    common.show(args, tables, text)
