"""What models wrap around an answer that was meant to be bare."""


def unwrapped(reply: str) -> str:
    """Without the thinking before it and the code fence around it."""
    reply = reply.strip()
    if reply.startswith("<think>"):
        reply = reply.partition("</think>")[2].strip()
    return reply.removeprefix("```json").removeprefix("```").removesuffix("```")
