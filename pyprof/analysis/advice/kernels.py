"""Rules about the kernels themselves: precision, alignment, layout and fusion."""

from __future__ import annotations

import json

import numpy as np

from pyprof.analysis.advice.finding import (
    NOTABLE_SHARE,
    Finding,
    felt_in_step,
    main_place,
    milliseconds,
    time_per_step,
)
from pyprof.analysis.columns import derived, flags, heaviest, integers
from pyprof.analysis.hardware import capability_of, device_of, peaks_of, precisions
from pyprof.analysis.run import Run

# Speed-ups that real models see, which are well below the ratios of the peaks.
_MOST_TENSOR_CORE_SPEEDUP = 3.0
_AMP_OVER_TF32_SPEEDUP = 1.5
_ALIGNED_SPEEDUP = 1.5
# Elements in 16 bytes.
_MULTIPLES = {"float16": 8, "bfloat16": 8, "float32": 4}
# Smaller sizes, such as an image's channels or ten classes, are not the user's to choose.
_LEAST_PADDED_SIZE = 33
_MATMULS = ("linear", "matmul", "mm", "addmm", "bmm", "baddbmm")
_LONGEST_SOFTMAX = 16


def precision(run: Run) -> Finding | None:
    matrix = run.measured[run.measured.is_matrix]
    is_float32 = derived(
        matrix,
        ("precision", "input_dtypes"),
        lambda named, dtypes: named == "float32" or (not named and '["float32"' in (dtypes or "")),
    )
    plain = matrix[is_float32.astype(bool) & flags(~matrix.tensor_core)]
    tf32 = matrix[precisions(matrix) == "tf32"]
    capability, peaks = capability_of(device_of(run)), peaks_of(run)
    if (plain.empty and tf32.empty) or (capability and capability < (7, 0)):
        return None
    best = (peaks.rate("float16") or 0) / (peaks.rate("float32") or np.inf) if peaks else 2
    speedup = min(max(best, 1), _MOST_TENSOR_CORE_SPEEDUP)
    plain_ns, tf32_ns = time_per_step(run, plain), time_per_step(run, tf32)
    saving = plain_ns * (1 - 1 / speedup) + tf32_ns * (1 - 1 / _AMP_OVER_TF32_SPEEDUP)
    autocast = 'torch.autocast("cuda", torch.bfloat16)'
    if capability and capability < (8, 0):
        title = "Use mixed precision"
        change = (
            'Run the forward pass under torch.autocast("cuda", torch.float16), with a GradScaler.'
        )
    elif plain_ns > tf32_ns:
        title = "Turn on TF32 or mixed precision"
        change = f'Call torch.set_float32_matmul_precision("high"), or for more, use {autocast}.'
    else:
        title, change = "Use mixed precision", f"Run the forward pass under {autocast}."
    spent = [f"{milliseconds(plain_ns)} a step in float32 without Tensor Cores"] * bool(plain_ns)
    spent += [f"{milliseconds(tf32_ns)} a step in TF32"] * bool(tf32_ns)
    evidence = f"Matmuls and convolutions take {', and '.join(spent)}."
    where = main_place(plain if plain_ns > tf32_ns else tf32)
    return Finding("precision", title, felt_in_step(run, saving), evidence, where, change)


def _misaligned(op: str | None, shapes: str | None, dtypes: str | None) -> str | None:
    """Advice for a call's first badly sized feature or channel count. The batch does not matter."""
    listed, types = json.loads(shapes or "[]"), json.loads(dtypes or "[]")
    matrices = [shape for shape in listed if shape and len(shape) >= 2]
    multiple = _MULTIPLES.get(next(iter(types), None) or "float32")
    if op is None or len(matrices) < 2 or multiple is None:
        return None
    if op in _MATMULS:
        sizes = matrices[-1][-2:]
    elif "conv" in op and "backward" not in op:
        sizes = matrices[1][:2]
    else:
        return None
    size = next((n for n in sizes if n >= _LEAST_PADDED_SIZE and n % multiple), None)
    return f"{size} to {-(-size // 8) * 8}" if size else None


def misalignment(run: Run) -> Finding | None:
    work = run.measured
    matrix = work[work.is_matrix]
    if run.on_gpu:  # without Tensor Cores in play, alignment changes little
        is_16_bit = matrix.input_dtypes.str.contains("float16", na=False)
        matrix = matrix[flags(matrix.tensor_core) | (matrix.precision == "float16") | is_16_bit]
    forward = matrix[matrix.phase != "backward"]
    forward = forward.assign(
        padding=derived(forward, ("op", "input_shapes", "input_dtypes"), _misaligned)
    )
    forward = forward[forward.padding.notna()]
    hit = matrix.op_id.isin(forward.op_id) | matrix.forward_op_id.isin(forward.op_id)
    padding = heaviest(forward, "padding")
    if padding is None and run.on_gpu:
        hit = matrix.kernel_name.str.contains(r"f16\w*_align[124]\b", na=False)
    rows = matrix[flags(hit)]
    spent = time_per_step(run, rows)
    if rows.empty or (not run.on_gpu and run.per_step(work.time_ns.sum()) * NOTABLE_SHARE > spent):
        return None
    worst = forward[forward.padding == padding] if padding else rows
    layer = heaviest(worst, "layer")
    return Finding(
        "misalignment",
        "Pad sizes that misalign Tensor Cores",
        felt_in_step(run, spent * (1 - 1 / _ALIGNED_SPEEDUP)) if run.on_gpu else None,
        f"Matrix operators whose rows are not a multiple of 16 bytes take {milliseconds(spent)} a "
        f"step{f', most in {layer}' if layer else ''}. Tensor Cores run slower on those.",
        main_place(worst),
        f"Pad the size {padding}; a multiple of 64 is better still."
        if padding
        else "Make feature, vocabulary and channel counts multiples of 8.",
    )


def layout_conversions(run: Run) -> Finding | None:
    rows = run.measured[run.measured.category == "layout"]
    spent = time_per_step(run, rows)
    return Finding(
        "layout",
        "Use the channels-last memory format",
        felt_in_step(run, spent),
        f"{run.per_step(len(rows)):,.0f} kernels a step convert between NCHW and NHWC around "
        f"convolutions, for {milliseconds(spent)}.",
        main_place(rows),
        "Call .to(memory_format=torch.channels_last) on the model and on each batch.",
    )


def unfused_attention(run: Run) -> Finding | None:
    """Two matmuls with a softmax between them write the scores out and read them back."""
    work = run.measured
    forward = work[~work.phase.isin(("backward", "optimizer"))]
    forward = forward.iloc[np.lexsort((forward.start_ns, forward.worker))]
    is_gemm = (forward.category == "gemm").to_numpy()
    is_batched = forward.op.isna() | ~forward.op.isin(("linear", "mm", "addmm"))
    is_softmax = ((forward.category == "softmax") | (forward.op == "exp")).to_numpy()
    stretch = np.cumsum(is_gemm)

    def held(rows: object) -> np.ndarray:
        return np.bincount(stretch, np.asarray(rows, float), int(is_gemm.sum()) + 1)

    batched = held(is_gemm & is_batched) > 0
    is_attention = batched & np.append(batched[1:], False) & (held(is_softmax) > 0)
    is_attention &= (held(forward.category == "loss") == 0) & (held(~is_gemm) <= _LONGEST_SOFTMAX)
    between = forward[is_attention[stretch] & ~is_gemm]
    if between.empty:
        return None
    partners = integers(between.op_id.dropna())
    backward = work[np.isin(integers(work.forward_op_id), partners)]
    spent = time_per_step(run, between) + time_per_step(run, backward)
    return Finding(
        "attention",
        "Fuse attention",
        felt_in_step(run, spent),
        f"{run.per_step(is_attention.sum()):,.0f} times a step, attention scores are written out, "
        f"scaled, masked and normalized in separate kernels, for {milliseconds(spent)}.",
        main_place(between),
        "Use F.scaled_dot_product_attention. With nn.MultiheadAttention, pass need_weights=False.",
    )
