"""What torch says of an entry point's memory: reference.py ENTRY BATCH_SIZE... No pyprof here."""

import json
import os
import runpy
import sys

import torch
from torch.profiler._memory_profiler import Action

sys.path.insert(0, os.path.dirname(sys.argv[1]))
defined = runpy.run_path(sys.argv[1])
make_model, make_inputs, make_iteration = (
    next(value for name, value in defined.items() if name.endswith(f"_{kind}_provider"))
    for kind in ("model", "input", "iteration")
)


def measure(batch_size):
    model, inputs = make_model(), make_inputs(batch_size=batch_size)
    iteration = make_iteration(model)
    iteration(*inputs)

    with torch.profiler.profile(
        profile_memory=True, record_shapes=True, with_stack=True
    ) as profile:
        iteration(*inputs)
    signs = {Action.PREEXISTING: 1, Action.CREATE: 1, Action.DESTROY: -1}
    in_use = peak = 0
    for _, action, _, size in profile._memory_profile().timeline:
        in_use += signs.get(action, 0) * size
        peak = max(peak, in_use)

    kept = {}

    def keep(tensor):
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        iteration(*inputs)
    for tensor in (*model.parameters(), *model.buffers()):
        kept.pop(tensor.untyped_storage().data_ptr(), None)
    weights = {name: [w.nbytes, w.nbytes * w.requires_grad] for name, w in model.named_parameters()}
    return {"peak": peak, "activations": sum(kept.values()), "weights": weights}


print(json.dumps([measure(int(size)) for size in sys.argv[2:]]))
