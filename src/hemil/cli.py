"""The `hemil` command. Commands import their libraries only when they run, so help is instant."""

import argparse
import importlib
import io
import logging
import sys

from hemil.errors import HemilError

COMMANDS = {
    "init": "make a study folder from slides and a table of labels",
    "check": "check a study's sheets and slide headers, and estimate the run",
    "run": "run the workflow; all arguments go to Snakemake",
    "predict": "apply a trained model to new slides, or validate it on them",
    "view": "browse slides and heatmaps in a web browser",
    "export": "write embeddings for other tools, or a model as one archive",
    "doctor": "test this machine's devices against the CPU, and print their speed",
}


def _parser(chosen: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="hemil",
        description="From H&E slides and outcomes to models, metrics and heatmaps.",
        epilog="For research use.",
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        if name == chosen:
            module = importlib.import_module(f"hemil.commands.{name}")
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    return parser


def main(argv: list[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    if argv[:1] == ["run"]:
        # Snakemake's options, `--help` among them, must pass through untouched.
        from hemil.commands.run import run_snakemake

        return run_snakemake(argv[1:])
    args = _parser(argv[0] if argv else "").parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Ids may not fit the locale.
    logging.basicConfig(format="%(message)s")
    logging.getLogger("hemil").setLevel(logging.INFO)
    try:
        return args.run(args)
    except (HemilError, OSError) as error:
        print(f"hemil: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main())
