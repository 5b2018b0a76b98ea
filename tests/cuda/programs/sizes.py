"""The sizes that the programs train with, and from which the tests work out what must run.

No two matrix products of a run have the same volume, whatever their layer, step or rank, except
that compiled steps are alike.
"""

STEPS = 3
VOCABULARY, LENGTH, WIDTH, HEADS = 88, 16, 64, 2
# Of each block: the width of its attention, and of its MLP.
BLOCKS = ((32, 152), (128, 184))
IMAGE, CLASSES = 64, 24
# Compiled code has one batch size, so that it is compiled once, in the steps that come before.
COMPILED_BATCH, WARM_UP_STEPS = 23, 3
SENT, RECEIVED = 100, 300


def batch_size(step, rank):
    return (29, 31, 37, 41, 43, 47)[rank * STEPS + step]
