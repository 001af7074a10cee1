---
# A host that has no order does nothing in this round.
[]
