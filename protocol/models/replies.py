"""What models wrap around an answer."""

import re

# Some servers leave the opening tag in the prompt. A closing one in quotes is only being talked about.
_THINKING = re.compile(
    r"\A\s*<think>.*?(?:</think>|\Z)|\A(?:(?!<think>).)*?(?<![`'\"])</think>(?![`'\"])", re.DOTALL | re.IGNORECASE
)


def without_thinking(reply: str) -> str:
    """Only <think> is a reasoning model's own tag. Any other was written for the reader."""
    thinking = _THINKING.match(reply) if "</" in reply or reply.lstrip().startswith("<") else None
    return reply[thinking.end() :].lstrip() if thinking else reply


def unwrapped(reply: str) -> str:
    """The JSON that a model was asked for, without any thinking before it and the code fence around it."""
    reply = re.sub(r"(?is)\A\s*<(thinking|reasoning)>.*?</\1>", "", without_thinking(reply))
    return re.sub(r"(?i)\A```(json)?|```\Z", "", reply.strip())
