"""Collectives. They have no cost: their traffic is on the links and depends on the algorithm."""

from pyprof.cost.registry import declare

declare(
    "communication",
    "all_reduce allreduce all_reduce_coalesced allreduce_coalesced multimem_all_reduce "
    "one_shot_all_reduce two_shot_all_reduce "
    "all_gather allgather all_gather_into_tensor all_gather_single all_gather_object "
    "_allgather_base _all_gather_base all_gather_coalesced allgather_coalesced "
    "all_gather_into_tensor_coalesced allgather_into_tensor_coalesced all_gather_into_tensor_out "
    "reduce reduce_scatter reduce_scatter_tensor reduce_scatter_single _reduce_scatter_base "
    "reduce_scatter_tensor_coalesced "
    "broadcast broadcast_object_list all_to_all all_to_all_single alltoall alltoall_base "
    "send isend recv irecv recv_any_source batch_isend_irecv barrier monitored_barrier "
    "dist_gather dist_scatter wait_tensor work_wait ddp_finalize record_param_comms",
)
