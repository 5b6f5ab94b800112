import argparse
import re

from cli.arguments import options
from cli.statistics import TOLERANCE, wilson
from cli.terminal import show, show_fields
from cli.text import plural
from cli.verdicts.gates.simulation import coins, simulate
from cli.verdicts.rule import rule_for
from protocol.config import load_config
from protocol.errors import InputError

MAX_SIMULATED_CHECKS = 200_000_000

EXAMPLE = """\
example: four cases that pass 20% to 50% of the time, and a skill that adds 30 points to each
  harness eval plan --without 0.2,0.3,0.4,0.5 --effect 0.3
example: an edit that breaks one case of three, each with five checks
  harness eval plan --gate regression --without 0.9,0.8,0.9 --with 0.9,0.8,0 --checks 5"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = EXAMPLE
    parser.add_argument(
        "--without", type=_rates, required=True, metavar="P,P,...", help="each case's pass rate without the skill"
    )
    change = parser.add_mutually_exclusive_group(required=True)
    change.add_argument("--effect", type=_number, metavar="D", help="what the skill adds to each rate, from -1 to 1")
    change.add_argument("--with", dest="with_it", type=_rates, metavar="P,P,...", help="each case's pass rate with it")
    options.add_count(parser, "--checks", "independent checks in a trial; a rate is then each check's (default: 1)", 1)
    about = "under regression, --without is the base and --with the change (default: promotion)"
    parser.add_argument("--gate", choices=("promotion", "regression"), default="promotion", help=about)
    about = "tokens with the skill over tokens without it (default: 1)"
    parser.add_argument("--token-ratio", type=options.positive_float, default=1.0, metavar="R", help=about)
    options.add_count(parser, "--suites", "how many to simulate (default: 2000)", 2000)
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="for the random numbers (default: 0)")
    options.add_size(parser)


def run(arguments: argparse.Namespace) -> None:
    config, cases, suites = load_config().eval, len(arguments.without), arguments.suites
    rule = rule_for(config, cases, arguments.trials or config.trials, arguments.max_trials, fixed=arguments.fixed)
    with_it = arguments.with_it or [rate + arguments.effect for rate in arguments.without]
    if len(with_it) != cases:
        raise InputError(f"--without has {plural(cases, 'rate')} and --with has {len(with_it)}; give one for each case")
    most = 2 * cases * max(rule.max_trials, rule.confirming_trials if arguments.gate == "regression" else 0)
    if suites * most * arguments.checks > MAX_SIMULATED_CHECKS:
        raise InputError(
            f"that could simulate over {MAX_SIMULATED_CHECKS:,} checks; lower --suites, --max-trials or --checks"
        )
    draws = coins(arguments.without, with_it, arguments.token_ratio, arguments.checks)
    outlook = simulate(draws, rule, suites, arguments.seed, arguments.gate)
    shares = {verdict: outlook.share(verdict) for verdict in ("pass", "fail", "inconclusive")}
    low, high = outlook.runs[suites // 10], outlook.runs[suites * 9 // 10]
    if arguments.json:
        interval = wilson(outlook.verdicts["pass"], suites)
        runs = {"mean_runs": outlook.mean_runs, "runs_p10": low, "runs_p90": high, "max_runs": most}
        show_fields(suites=suites, **shares, pass_ci=interval, **runs)
        return
    show(
        f"Chance of a pass: {shares['pass']:.1%} (fail {shares['fail']:.1%}, inconclusive {shares['inconclusive']:.1%})"
    )
    show(f"Agent runs: {outlook.mean_runs:.0f} on average; 8 suites in 10 take {low} to {high}, and none over {most}")
    show(f"From {plural(suites, 'simulated suite')} of {plural(cases, 'case')}.")
    if any(not -TOLERANCE <= rate <= 1 + TOLERANCE for rate in with_it):
        show("A pass rate stops at 0 or 1, so some cases cannot show the whole effect.")


def _rates(text: str) -> list[float]:
    rates = [_number(word, 0) for word in re.split(r"[,;\s]+", text) if word]
    if not rates:
        raise argparse.ArgumentTypeError("give a pass rate for each case, such as 0.2,0.5")
    return rates


def _number(text: str, lowest: int = -1) -> float:
    return options.number(text, lambda value: lowest <= value <= 1, f"from {lowest} to 1")
