"""The folders of one trial."""

from pathlib import Path


class Layout:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.workspace = root / "workspace"
        self.home = root / "home"
        self.temp = root / "tmp"
        # For a back end that gives a trial a /tmp and a /dev/shm. Here, they count towards its limit on disk.
        self.shared_temp = root / ".tmp"
        self.shared_memory = root / ".shm"
        self.fixtures = root / "fixtures"
        self.skills = root / "skills"  # A skill's files appear here once it is loaded through the gateway.
        self.settings = root / "settings"  # For the trial's tools.
        self.writable = (self.workspace, self.home, self.temp)
        self.read_only = (self.fixtures, self.skills, self.settings)
