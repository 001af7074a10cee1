---
# A host that has no order waits for the others.
[]
