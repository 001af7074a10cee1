---
version: 1
dependencies:
  python: meta/requirements.txt
