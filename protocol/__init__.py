"""What `harness` and `harnessd` agree on."""

VERSION = "0.3.0"
