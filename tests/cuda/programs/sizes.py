"""The sizes that the programs train with, and from which the tests work out what must run.

No two matrix products of a run have the same volume, whatever their layer, step or rank.
"""

STEPS = 3
VOCABULARY, LENGTH, WIDTH, HEADS = 88, 16, 64, 2
# Of each block: the width of its attention, and of its MLP.
BLOCKS = ((32, 152), (128, 184))
IMAGE, CLASSES = 64, 24


def batch_size(step, rank):
    return (29, 31, 37, 41, 43, 47)[rank * STEPS + step]
