"""What `harness` and `harnessd` agree on."""

VERSION = "0.1.0"
