"""Tries drafted cases without the skill. One that the agent passes unaided cannot show a lift."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from cli.budget import Budget
from cli.client.connection import open_client
from cli.editing.trying import Trier
from cli.measuring.session import watched
from cli.planning.preflight import preflight
from cli.subjects.finding import Found
from cli.subjects.skill_folder import find_skill_folders
from cli.subjects.subject import against_absence
from cli.verdicts.plan import Options
from protocol.config import Config
from protocol.reports.skills import Tried
from protocol.system import locations


async def try_unaided(config: Config, options: Options, folder: Path, drafts: Sequence[Path], budget: Budget) -> Tried:
    """Each draft is read by itself, so that no other case of the skill's needs to load."""
    each = [find_skill_folders([folder], config, str(draft))[0] for draft in drafts]
    candidate, cases = each[0].candidate(), [case for one in each for case in one.cases]
    found = preflight(config, options, Found([dataclasses.replace(against_absence(candidate), cases=cases)]))
    async with open_client(locations.state_dir()) as client, watched(client, budget) as session:
        trials = {case.name: 1 for case in cases}
        trier = Trier(session, config, options, found)
        return await trier.run(candidate, trials, note="drafted cases, without the skill", has_it=False)
