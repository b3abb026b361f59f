"""Which part of an array each device holds under an XLA sharding. Needs no JAX.

Every function takes a `Sharding`, HLO text such as `{devices=[2,4]<=[8]}`, or an OpSharding message.
"""

from analyzer.sharding.convert import as_sharding as as_sharding
from analyzer.sharding.forms import Sharding
from analyzer.sharding.tiles import (
    are_op_shardings_equal,
    get_num_ways_dim_sharded,
    is_op_sharding_replicated,
    op_sharding_to_indices,
    op_sharding_to_numpy_indices,
)
from analyzer.sharding.tiles import global_shape as global_shape

__all__ = [
    "Sharding",
    "are_op_shardings_equal",
    "get_num_ways_dim_sharded",
    "is_op_sharding_replicated",
    "op_sharding_to_indices",
    "op_sharding_to_numpy_indices",
]
