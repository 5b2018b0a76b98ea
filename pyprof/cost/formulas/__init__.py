"""One module per operator family. Importing a module enters its formulas in the registry."""

from pyprof.cost.formulas import (  # noqa: F401
    activation,
    attention,
    communication,
    convolution,
    copies,
    dropout,
    einsum,
    elementwise,
    embedding,
    foreach,
    gemm,
    indexing,
    loss,
    normalization,
    optimizer,
    pooling,
    recurrent,
    reduction,
    softmax,
    views,
)
