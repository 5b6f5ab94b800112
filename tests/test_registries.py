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
