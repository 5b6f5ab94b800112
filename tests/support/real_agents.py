"""The six real agent programs, as targets on a scripted model."""

KEY = "dummy-agent-key-123456"
# Each adapter's program, model, key and what follows the host in its base URL.
AGENTS = {
    "claude-code": ("claude", "claude-sonnet-4-6", "ANTHROPIC_API_KEY", ""),
    "codex": ("codex", "gpt-5.5", "OPENAI_API_KEY", "/v1"),
    "crush": ("crush", "lab/coder:8b", "LAB_KEY", "/v1"),
    "gemini": ("gemini", "gemini-2.5-pro", "GEMINI_API_KEY", ""),
    "opencode": ("opencode", "lab/coder:8b", "LAB_KEY", "/v1"),
    "pi": ("pi", "lab/coder:8b", "LAB_KEY", "/v1"),
}
PRICE = {"input_per_mtok": 3, "cache_read_per_mtok": 0.3, "output_per_mtok": 15}


def add_target(world, adapter, url, name=None, **more):
    _, model, key, suffix = AGENTS[adapter]
    env_file = world.env_file(f"{adapter}.env", **{key: KEY})
    table = {"adapter": adapter, "model": model, "base_url": url + suffix, "env_file": env_file, "secrets_env": [key]}
    world.configure(eval_target={name or adapter: table | more})
