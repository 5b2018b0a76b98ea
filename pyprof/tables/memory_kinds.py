"""Two special values of the memory table's `holds` column."""

# What was allocated before a trace began, as one sum.
EARLIER = "allocated earlier"
# A note, of no size, that autograd keeps the block at this address.
SAVED = "saved for backward"
