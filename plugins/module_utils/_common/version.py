"""The collection's version, which galaxy.yml repeats."""

VERSION = "0.2.0"
