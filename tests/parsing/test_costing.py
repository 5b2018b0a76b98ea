"""An operator's cost is counted once, whatever nests in it and however many kernels it has."""

import json

from pyprof.markers import TensorSpec
from tests.support.exports import GEMM, POINTWISE, oddities, values

X, W = TensorSpec((7, 11), "bfloat16", True), TensorSpec((13, 11), "bfloat16", True)
FLOPS = 2 * 7 * 11 * 13


def emit_linear(export):
    export.range(10, 90, "aten::linear, seq = 0, op_id = 1, sizes = [[7, 11], [13, 11], [13]]")
    export.range(
        20, 80, "aten::addmm, seq = 1, op_id = 2, sizes = [[13], [7, 11], [11, 13], [], []]"
    )
    export.range(22, 28, "aten::copy_, op_id = 3, sizes = [[7, 13], [7, 13], []]")
    export.launch(24, POINTWISE, duration=500)
    export.launch(30, GEMM, duration=30)
    export.launch(40, GEMM, duration=61)


def test_several_kernels_under_one_matmul(export):
    emit_linear(export)
    trace = export.load()
    assert values(trace.ops.flops) == [None, FLOPS, None]
    helper, short, long = values(trace.kernels.flops)
    assert (helper, short + long) == (0, FLOPS)
    assert short < long


def test_our_markers_and_pytorchs_together(export):
    export.marker(5, 95, "op", "linear", seq=0, args=(X, W))
    emit_linear(export)
    trace = export.load()
    assert trace.ops.flops.sum() == trace.kernels.flops.sum() == FLOPS
    assert trace.kernels["bytes"].sum() == 2 * (7 * 11 + 13 * 11 + 7 * 13)
    assert values(trace.kernels.op) == ["copy_", "addmm", "addmm"]
    assert set(json.loads(trace.kernels.input_dtypes.iloc[1])) == {"bfloat16"}


def test_a_matmul_whose_kernels_are_all_unfamiliar_costs_once(export):
    export.marker(0, 90, "op", "linear", args=(X, W))
    export.launch(10, "prepare", duration=5)
    export.launch(20, "brand_new_multiplier", duration=50)
    kernels = export.load().kernels
    assert values(kernels.flops) == [0, FLOPS]
    assert values(kernels.tensor_core) == [None, None]
    assert values(kernels.tensor_core_eligible) == [True, True]


def test_an_unforeseen_operator_keeps_its_time_and_has_no_cost(export):
    export.range(0, 90, "aten::frobnicate, op_id = 1, sizes = [[4, 4]]")
    export.range(100, 190, "aten::mm, op_id = 2")
    export.launch(10, "frobnicate_kernel", duration=77)
    export.launch(110)
    trace = export.load()
    assert values(trace.kernels.duration_ns) == [77, 10]
    assert values(trace.kernels.flops) == values(trace.kernels["bytes"]) == [None, None]
    assert oddities(trace) == {"op_without_formula": 1, "op_cost_unknown": 1}


def test_contiguous_costs_only_when_it_copies(export):
    for start in (0, 100):
        export.marker(start, start + 90, "op", "contiguous", args=(X,))
    export.launch(110, POINTWISE)
    assert values(export.load().ops["bytes"]) == [None, 2 * 7 * 11 * 2]


def test_a_users_rule_goes_first(export, tmp_path):
    export.launch(10, "brand_new_multiplier")
    rules = tmp_path / "rules.toml"
    rules.write_text("[[rule]]\nname = 'mine'\ntensor_core = 'yes'\npatterns = ['^brand_new']\n")
    assert values(export.load(kernel_rules=[rules]).kernels.tensor_core) == [True]


def test_each_of_a_nodes_two_products_has_its_own_flops_however_long_it_takes(export):
    export.marker(10, 20, "op", "linear", seq=0, args=(X, W))
    export.marker(100, 200, "node", "MmBackward0", seq=0)
    export.launch(110, GEMM, duration=30)
    export.launch(120, GEMM, duration=70)
    export.launch(130, POINTWISE, duration=500)
    assert values(export.load().kernels.flops) == [FLOPS, FLOPS, 0]
