"""Fetches the models that tests use, since the tests themselves run with no network."""

from cli.demo.model import converted
from tests.support import embedder

if __name__ == "__main__":
    converted()
    embedder.download()
