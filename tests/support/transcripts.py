"""Entries shaped as those of Claude Code's transcripts."""

import json
import shlex
import subprocess
from datetime import UTC, datetime


def entry(at, kind, content, message=None, **more):
    stamp = datetime.fromtimestamp(at, UTC).isoformat()
    return {"type": kind, "timestamp": stamp, "message": {"content": content, **(message or {})}, **more}


def response(at, *blocks, model="house-model", **more):
    usage = {"input_tokens": 100, "output_tokens": 10}
    return entry(at, "assistant", list(blocks), {"id": f"msg-{at}", "model": model, "usage": usage}, **more)


def says(text):
    return {"type": "text", "text": text}


def tool_call(began, ended, name, **arguments):
    key = f"call-{began}"
    return [
        response(began, {"type": "tool_use", "id": key, "name": name, "input": arguments}),
        entry(ended, "user", [{"type": "tool_result", "tool_use_id": key}]),
    ]


def write_transcript(path, entries):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(line) + "\n" for line in entries))


def connected_hook(world):
    """Connects Claude Code, and gives a function that runs the hook as it does."""
    world.run("connect", "claude-code", code=0)
    command = json.loads((world.home / ".claude/settings.json").read_text())["hooks"]["Stop"][0]["hooks"][0]["command"]
    assert "cli.connect.hook" in shlex.split(command)

    def fire(transcript, event=None):
        event = event or json.dumps({"session_id": "s-1", "cwd": str(world.repo), "transcript_path": str(transcript)})
        done = subprocess.run(command, shell=True, input=event, text=True, env=world.env, capture_output=True)
        assert (done.returncode, done.stdout, done.stderr) == (0, "", "")

    return fire
