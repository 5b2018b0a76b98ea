"""The dtype that autocast makes an operator compute in.

The lists follow ATen/autocast_mode.h and the AutocastCPU registrations, under the names of the
Python functions, with the composite operators whose work is done by a listed one.
"""

from __future__ import annotations

import torch

from pyprof.nvtx_patch.patching.interception import Args, Kwargs
from pyprof.nvtx_patch.patching.objects import has_type
from pyprof.nvtx_patch.patching.private_names import Hook
from pyprof.nvtx_patch.patching.torch_internals import has_kernel_for_key, is_available

_LOWER_PRECISION = """
    _convolution conv1d conv2d conv3d conv_tbc conv_transpose1d conv_transpose2d conv_transpose3d
    prelu addmm addbmm baddbmm bmm mm matmul linear linalg_vecdot linalg_multi_dot chain_matmul
    einsum scaled_dot_product_attention multi_head_attention_forward lstm
"""
_LOWER_PRECISION_ON_CPU = "_addmm_activation _native_multi_head_attention tensordot"
_LOWER_PRECISION_ON_GPU = """
    convolution addmv addr mv gru rnn_tanh rnn_relu lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell
    _scaled_dot_product_flash_attention
"""

_FLOAT32 = """
    binary_cross_entropy_with_logits cdist cosine_embedding_loss cross_entropy hinge_embedding_loss
    huber_loss kl_div l1_loss margin_ranking_loss mse_loss multi_margin_loss multilabel_margin_loss
    nll_loss poisson_nll_loss prod smooth_l1_loss soft_margin_loss triplet_margin_loss
"""
_FLOAT32_ON_CPU = """
    adaptive_avg_pool3d adaptive_max_pool3d avg_pool3d max_pool3d max_unpool2d max_unpool3d
    fractional_max_pool2d fractional_max_pool3d binary_cross_entropy ctc_loss grid_sample polar
    quantile nanquantile stft trace view_as_complex cholesky cholesky_inverse cholesky_solve geqrf
    inverse lu_solve orgqr ormqr pinverse qr svd triangular_solve fft_fft fft_fft2 fft_fftn fft_hfft
    fft_ifft fft_ifft2 fft_ifftn fft_ihfft fft_irfft fft_irfft2 fft_irfftn fft_rfft fft_rfft2
    fft_rfftn linalg_cholesky linalg_cholesky_ex linalg_cond linalg_eig linalg_eigh linalg_eigvals
    linalg_eigvalsh linalg_householder_product linalg_inv linalg_inv_ex linalg_lstsq
    linalg_matrix_rank linalg_qr linalg_solve linalg_svd linalg_svdvals linalg_tensorinv
    linalg_tensorsolve
"""
_FLOAT32_ON_GPU = """
    acos asin cosh erfinv exp expm1 log log10 log2 log1p reciprocal rsqrt sinh tan pow softplus
    layer_norm native_layer_norm group_norm norm normalize frobenius_norm nuclear_norm
    cosine_similarity dist pdist renorm logsumexp softmax softmin log_softmax cumprod cumsum sum
    linalg_vector_norm linalg_matrix_norm interpolate
"""


def _policy(lower_precision: str, float32: str) -> dict[str, bool]:
    """For each operator that autocast casts for: whether it casts down."""
    return {
        **dict.fromkeys(f"{_LOWER_PRECISION} {lower_precision}".split(), True),
        **dict.fromkeys(f"{_FLOAT32} {float32}".split(), False),
    }


_CPU_POLICY = _policy(_LOWER_PRECISION_ON_CPU, _FLOAT32_ON_CPU)
_GPU_POLICY = _policy(_LOWER_PRECISION_ON_GPU, _FLOAT32_ON_GPU)
_IS_FOLLOWED = is_available(Hook.AUTOCAST)
# Only recent releases run rms_norm in float32.
if _IS_FOLLOWED and has_kernel_for_key("aten::rms_norm", "AutocastCUDA"):
    _GPU_POLICY["rms_norm"] = False

OPERATORS = frozenset({*_CPU_POLICY, *_GPU_POLICY} if _IS_FOLLOWED else ())
CASTABLE = frozenset({torch.float16, torch.bfloat16, torch.float32})


def compute_dtype(name: str, args: Args, kwargs: Kwargs) -> torch.dtype | None:
    """What this call's floating-point tensors are cast to, or None if they are left alone."""
    if kwargs.get("out") is not None or kwargs.get("dtype") is not None:
        return None
    device = _device_type((*args, *kwargs.values()))
    if device not in ("cpu", "cuda", "xpu") or not torch.is_autocast_enabled(device):
        return None
    casts_down = (_CPU_POLICY if device == "cpu" else _GPU_POLICY).get(name)
    if casts_down is None:
        return None
    return torch.get_autocast_dtype(device) if casts_down else torch.float32


def _device_type(values: Args) -> str | None:
    for value in values:
        first = value[0] if (type(value) is list or type(value) is tuple) and value else value
        if has_type(first, torch.Tensor):
            return str(first.device.type)
    return None
