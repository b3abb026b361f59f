"""The element type of an op's output. A GraphDef does not store it: it follows from the op and its attributes."""

from analyzer.grappler.shapes.math_rules import COMPARISONS
from analyzer.grappler.shapes.op import each
from analyzer.model.graph import Node

_LIST_ATTRS = ("output_types", "Tout", "component_types", "dtypes", "T")
_SINGLE_ATTRS = ("DstT", "out_type", "output_type", "Tout", "dtype", "T", "Tparams", "elem_type", "tensor_type")
_READS_OF_LISTS = ("TensorListGather", "TensorListGetItem", "TensorListStack")

# An entry for each output, of which the last repeats. "attribute=type" is an attribute with its default.
_EXCEPTIONS: dict[str, tuple[str, ...]] = {
    **each(COMPARISONS, ("bool",)),
    **each(
        "All Any InTopK InTopKV2 IsFinite IsInf IsNan IsVariableInitialized LogicalNot LoopCond VarIsInitializedOp",
        ("bool",),
    ),
    **each("Iterator IteratorV2 OneShotIterator StackV2 VarHandleOp", ("resource",)),
    **each("AsString HistogramSummary ImageSummary ScalarSummary SerializeTensor", ("string",)),
    **each("Shape ShapeN Size VariableShape", ("out_type=int32",)),
    **each("ArgMax ArgMin", ("output_type=int64",)),
    **each("Angle ComplexAbs Imag Real", ("Tout=float32",)),
    **each("ConcatOffset Rank", ("int32",)),
    **each("CropAndResize ResizeArea ResizeBicubic ResizeBilinear", ("float32",)),
    **each("ListDiff Unique UniqueWithCounts", ("T=", "out_idx=int32")),
    **each("Merge RefMerge", ("T=", "int32")),
    **each("FusedBatchNormGradV2 FusedBatchNormGradV3 FusedBatchNormV2 FusedBatchNormV3", ("T=", "U=float32")),
    **each("BroadcastArgs BroadcastGradientArgs InvertPermutation", ("T=int32",)),
    **each("Conv2D Conv3D MaxPool MaxPoolGrad LRN LRNGrad LeakyRelu LeakyReluGrad", ("T=float32",)),
    "Bitcast": ("type=",),
    "Complex": ("Tout=complex64",),
    "MaxPoolWithArgmax": ("T=", "Targmax=int64"),
    "Multinomial": ("output_dtype=int64",),
    "Range": ("Tidx=int32",),
    "StatelessRandomGetKeyCounter": ("uint64",),
    "TensorArrayV3": ("resource", "float32"),
    "TopKV2": ("T=", "index_type=int32"),
    "Where": ("int64",),
}


def output_type(node: Node, slot: int) -> str | None:
    if entries := _EXCEPTIONS.get(node.op):
        attr, _, default = entries[min(slot, len(entries) - 1)].rpartition("=")
        return _name(node.attrs.get(attr)) or default or None
    if "Dataset" in node.op or ("element_dtype" in node.attrs and node.op not in _READS_OF_LISTS):
        return "variant"  # Their attributes describe the elements inside.
    for attr in _LIST_ATTRS:
        if isinstance(types := node.attrs.get(attr), list):
            return _name(types[slot]) if slot < len(types) else None
    return next(filter(None, (_name(node.attrs.get(attr)) for attr in (*_SINGLE_ATTRS, "element_dtype"))), None)


def _name(value: object) -> str | None:
    return value if isinstance(value, str) else None
