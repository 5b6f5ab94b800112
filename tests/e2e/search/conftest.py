import pytest

from tests.support.library import Library


@pytest.fixture
def library(world):
    library = Library(world)
    yield library
    library.close()
