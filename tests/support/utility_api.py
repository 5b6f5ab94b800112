"""A script for the model server that answers the daemon's own calls, and a config that points at it."""

import json

from tests.support.model_server import Status

KEY = "utility-key-0123456789"
ANSWERS = {"title": "Fix the widget", "tags": ["bugfix"], "summary": "It was fixed.", "error_class": "quota"}


def well_behaved(seen):
    if seen.path.endswith("/embeddings"):
        data = [{"index": number, "embedding": [len(text), 1]} for number, text in enumerate(seen.body["input"])]
        return Status(200, body={"data": data[::-1], "usage": {"prompt_tokens": 10 * len(data)}})
    (key,) = (key for key in ANSWERS if f'"required":["{key}"]' in seen.body["messages"][0]["content"])
    return json.dumps({key: ANSWERS[key]})


def configure(world, server):
    api = {"base_url": f"{server.url}/v1", "env_file": world.env_file("api.env", KEY=KEY), "api_key": "${KEY}"}
    prices = {name: {"input_per_mtok": 1, "output_per_mtok": 1} for name in ("small", "embedder")}
    world.configure(
        model_api=api | {"utility_model": "small", "embedding_model": "embedder"}, budget={"prices": prices}
    )
