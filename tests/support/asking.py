"""A scripted agent that asks which widget to mend, and a scripted user who knows."""

import json

from tests.support.judging import asked
from tests.support.model_server import Call

USER = "You own the shop. The widget that sticks is the blue one. Your door code is 7741."
ANSWER = "The blue one."
IS_BLUE = {"type": "final_regex", "pattern": "mended the blue"}
QUESTION = {
    "question": "Which widget?",
    "header": "Widget",
    "multiSelect": False,
    "options": [{"label": "Red", "description": "By the door"}, {"label": "Green", "description": "At the back"}],
}


def owner(seen):
    asks = "Which widget?" in asked(seen).rpartition("[agent]")[2]
    return json.dumps({"asks": asks, "reply": ANSWER * asks})


def led_by_its_skills(seen):
    """It asks if a skill's description tells it to, and otherwise guesses."""
    if not seen.is_turn:
        return "A title"
    if ANSWER in seen.text:
        return "I mended the blue widget."
    return "Which widget?" if "Ask which widget first" in seen.text else "I mended the red widget."


def asks_by_tool(seen):
    if seen.is_turn and ANSWER not in seen.text:
        return Call("AskUserQuestion", {"questions": [QUESTION]}, server=None)
    return led_by_its_skills(seen)
