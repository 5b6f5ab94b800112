"""python -m tests.bench [NAME...]: prints each figure beside its target. Exits 1 if any is missed.

A benchmark is a module here with `run(options)`, which yields Figures.
"""

import argparse
import importlib
import sys
from pathlib import Path


def main():
    names = sorted(path.stem for path in Path(__file__).parent.glob("*.py") if "\ndef run(" in path.read_text())
    parser = argparse.ArgumentParser(prog="python -m tests.bench")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: all of {', '.join(names)}")
    parser.add_argument("--retrieval", type=Path, metavar="DIR", help="a folder of query sets")
    parser.add_argument("--peers", type=Path, metavar="DIR", help="a folder with the programs promptfoo and inspect")
    parser.add_argument("--outcomes", type=Path, metavar="FILE", help="suites with each case's true rates")
    parser.add_argument("--skill", type=Path, metavar="DIR", help="a skill whose suite has judged checks")
    parser.add_argument("--old", type=Path, metavar="FILE", help="an earlier release's `harness` command")
    parser.add_argument("--skills", type=Path, metavar="DIR", help="a checkout of samber/cc-skills-golang")
    parser.add_argument("--prettier", type=Path, metavar="FILE", help="the program prettier")
    parser.add_argument("--gguf", type=Path, metavar="FILE", help="SmolLM2-1.7B-Instruct, for llama.cpp")
    options = parser.parse_args()
    if unknown := set(options.names) - set(names):
        parser.error(f"no benchmark is named {min(unknown)}")
    missed = False
    for name in options.names or names:
        print(f"\n{name}", flush=True)
        for figure in importlib.import_module(f"tests.bench.{name}").run(options):
            mark = {True: "met", False: "MISSED", None: ""}[figure.met]
            print(f"  {mark:7}{figure.what:58} {figure.measured:22} {figure.target:16} {figure.beside}", flush=True)
            missed = missed or figure.met is False
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
