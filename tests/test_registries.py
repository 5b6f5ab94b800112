import importlib
from pathlib import Path

import pytest

from actors.sandbox import BACKENDS
from cli.formats import FORMATS
from protocol.adapters import ADAPTERS
from protocol.errors import InputError
from protocol.models.dialects import DIALECTS


@pytest.mark.parametrize("registry", [ADAPTERS, BACKENDS, DIALECTS, FORMATS])
def test_every_entry_loads_and_an_unknown_name_raises(registry):
    assert all(registry.values())
    with pytest.raises(InputError, match=r"unknown .* `gvisor`"):
        registry["gvisor"]


def test_every_benchmark_still_imports():
    """No test runs most of them, so a rename would otherwise break one unnoticed."""
    names = [path.stem for path in (Path(__file__).parent / "bench").glob("[a-z]*.py")]
    assert len([importlib.import_module(f"tests.bench.{name}") for name in names]) > 20
