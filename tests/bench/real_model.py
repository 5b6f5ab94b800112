"""Pi on a real local model: a skill that helps, one that does not, and a harmful edit. It needs --gguf FILE.

That file is SmolLM2-1.7B-Instruct, as docs/measurements.md describes. It also needs the `demo` extra, and Pi on PATH.
"""

import os
import socket
import time
from contextlib import contextmanager

from tests.bench.figure import Figure
from tests.support.world import empty_world

CONTEXT_TOKENS = 8192
DESCRIPTION = "Read this skill's file before you write a commit subject. It has our rule for them."
RULE = """\
# Our rule for commit subjects

In this team, every commit subject must start with the tag {tag} followed by a short summary.

A good one is "{tag} Tidy the changelog".

Answer with the commit subject alone, and start your answer with {tag}"""
NO_RULE = "# Commit subjects\n\nA commit subject should be short and clear.\n\nAnswer with the commit subject alone."
CHANGES = ("adds a dark theme", "removes an unused import", "repairs the signup form", "makes uploads faster")

# The model's own chat template drops tools. This one shows them briefly, since so small a model is lost in a schema.
TEMPLATE = r"""
{%- macro turn(role, text) -%}{{ '<|im_start|>' ~ role ~ '\n' ~ text ~ '<|im_end|>\n' }}{%- endmacro -%}
{%- set system = messages | selectattr('role', 'equalto', 'system') | map(attribute='content') | join('\n') -%}
{%- set offer -%}
  {%- if tools -%}
    {{ 'You have access to the following tools:\n<tools>[' }}
    {%- for tool in tools -%}
      {%- set f = tool.function -%}
      {{ {'name': f.name, 'description': f.description.split('. ')[0], 'parameters': f.parameters.required} | tojson }}
      {{- '' if loop.last else ', ' }}
    {%- endfor -%}
    {{ ']</tools>\nTo call one, use this format:\n' }}
    {{- '<tool_call>[{"name": "func_name1", "arguments": {"argument1": "value1"}}]</tool_call>\n\n' }}
  {%- endif -%}
{%- endset -%}
{{ turn('system', offer ~ system) }}
{%- set task = namespace(text='') -%}
{%- for message in messages -%}
  {%- if message.role == 'user' -%}
    {%- set task.text = message.content.split('\n')[-1] -%}
    {{ turn('user', message.content) }}
  {%- elif message.role == 'tool' -%}
    {%- set again = '\n\nNow answer in plain text, with no tool call: ' ~ task.text -%}
    {{ turn('user', 'The tool returned:\n' ~ message.content ~ again) }}
  {%- elif message.tool_calls -%}
    {{ '<|im_start|>assistant\n' ~ (message.content or '') ~ '<tool_call>[' }}
    {%- for call in message.tool_calls -%}
      {{ {'name': call.function.name, 'arguments': call.function.arguments} | tojson }}{{ '' if loop.last else ', ' }}
    {%- endfor -%}
    {{ ']</tool_call><|im_end|>\n' }}
  {%- elif message.role == 'assistant' -%}
    {{ turn('assistant', message.content) }}
  {%- endif -%}
{%- endfor -%}
{{ '<|im_start|>assistant\n' if add_generation_prompt else '' }}"""


@contextmanager
def served(path):
    os.environ["OMP_WAIT_POLICY"] = "passive"  # Spinning threads would starve the agent.
    import xllamacpp

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    settings = xllamacpp.CommonParams()
    settings.model.path, settings.hostnames, settings.port = str(path), ["127.0.0.1"], port
    settings.n_ctx, settings.n_parallel, settings.verbosity = CONTEXT_TOKENS, 1, 0
    settings.use_jinja, settings.chat_template, settings.sampling.temp = True, TEMPLATE, 0.2
    settings.cpuparams.n_threads = settings.cpuparams_batch.n_threads = 2
    settings.flash_attn_type = xllamacpp.llama_flash_attn_type.LLAMA_FLASH_ATTN_TYPE_DISABLED
    server = xllamacpp.Server(settings)
    try:
        yield f"http://127.0.0.1:{port}/v1"
    finally:
        del server


def verdicts(url):
    """Each question with its report and its seconds, on a fresh store."""
    with empty_world() as world:
        arguments = ["--tools", "read", "--system-prompt", "You are a helpful assistant."]
        target = {"adapter": "pi", "model": "smol", "base_url": url, "args": arguments}
        world.configure(eval_target={"local": target | {"context_tokens": CONTEXT_TOKENS}})

        def ask(body, *more):
            world.skill("commit-subjects", DESCRIPTION, body)
            started = time.perf_counter()
            return world.json("eval", "run", *more, timeout=1800), time.perf_counter() - started

        for number, change in enumerate(CHANGES):
            grader = {"type": "final_regex", "pattern": '(?m)^"?TEAM: '}  # The model sometimes recites the skill.
            prompt = f"Write a commit subject for a change that {change}."
            world.case(grader, skill="commit-subjects", name=f"change-{number}", prompt=prompt, max_turns=2)
        yield "a skill that helps", *ask(RULE.format(tag="TEAM:"))
        base = world.commit()
        yield "a harmful edit", *ask(RULE.format(tag="CREW:"), "--changed-since", base)
        yield "a useless skill", *ask(NO_RULE)


def run(options):
    if not options.gguf:
        yield Figure("a real agent on a real model", "not measured", beside="give --gguf FILE")
        return
    with served(options.gguf) as url:
        for repeat in range(1, 4):
            for what, report, seconds in verdicts(url):
                (result,), wanted = report["results"], "pass" if what == "a skill that helps" else "fail"
                beside = f"{result['runs']} runs, {seconds:.0f} s: {result['reason']}"
                yield Figure(f"{what}, run {repeat}", result["verdict"], wanted, result["verdict"] == wanted, beside)
