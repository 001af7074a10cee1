"""This module holds the collection's version, which must match galaxy.yml."""

VERSION = "0.2.0"
