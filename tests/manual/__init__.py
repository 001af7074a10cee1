"""This package generates the pages in docs/reference from the code. `make docs` writes them."""
