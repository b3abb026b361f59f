"""The user's step annotations, which an XSpace and a Chrome trace both keep."""

import numpy as np

from analyzer.model.intervals import Ints
from analyzer.model.trace import UNKNOWN, Steps

SIZE_KEYS = {"batch_size": "batch", "sequence_length": "sequence", "seq_len": "sequence"}


def annotated_steps(name: str, number: Ints, start_ns: Ints, end_ns: Ints, keywords: dict[str, Ints]) -> Steps:
    sizes = {SIZE_KEYS[key]: np.maximum(column, UNKNOWN) for key, column in keywords.items() if (column >= 0).any()}
    numbered = bool((number != UNKNOWN).any())
    return Steps(name, "annotation", number if numbered else np.arange(len(number)), start_ns, end_ns, sizes, numbered)
