from tests.cli.engine.conftest import measure, roomy_machine  # noqa: F401
