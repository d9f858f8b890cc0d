"""Which parts of an operator's result every correct kernel must agree on."""

import re
from collections.abc import Mapping
from typing import Any

import torch

# Uninitialized memory, bookkeeping, memory between the elements, and results with no canonical form.
_NOTHING = re.compile(
    r"(new_)?empty.*|resize.*|set|record_stream|is_pinned|_pin_memory|_efficientzerotensor|as_strided.*"
    r"|_?linalg_(eig|eigvals|lu|lu_factor_ex|ldl_factor_ex|lstsq)|geqrf"
)
# Indices of ties, pivots, eigenvectors, and what a kernel keeps for its own backward.
_FIRST_ONLY = re.compile(
    r"sort|topk|kthvalue|mode|(nan)?median|max|min|_?cum(max|min)(_helper)?|.*max_pool\dd(_with_indices)?"
    r"|_linalg_(eigh|solve_ex|det)|linalg_(inv|cholesky)_ex|_?native_(batch|layer|group)_norm(_legit.*)?|_batch_norm.*"
    r"|_ctc_loss|_embedding_bag.*|nll_loss.*_forward|log_sigmoid_forward|_scaled_dot_product_.*(?<!backward)|_unique2?"
)
# torch tags these as random whether or not they drop anything.
_RANDOM_BY_DROPOUT = re.compile("attention|lstm|rnn")


def base_name(op: str) -> str:
    return op.partition("::")[2].partition(".")[0].removesuffix("_")


def is_comparable(operator: Any, op: str, arguments: Mapping[str, Any]) -> bool:
    if _RANDOM_BY_DROPOUT.search(op):
        drops = arguments.get("dropout_p") or (arguments.get("dropout") and arguments.get("train"))
        return not drops and arguments.get("dropout_mask") is None
    random = torch.Tag.nondeterministic_seeded in operator.tags
    return not (
        random or operator.is_view or torch.Tag.inplace_view in operator.tags or _NOTHING.fullmatch(base_name(op))
    )


def unique_parts(op: str, arguments: Mapping[str, Any], outputs: dict[int, torch.Tensor]) -> dict[int, torch.Tensor]:
    """Return, by position, the parts of the outputs that are uniquely defined. All tensors are on the CPU."""
    name = base_name(op)
    if name in ("argmax", "argmin"):
        values, dim = arguments["self"], arguments.get("dim")
        if dim is None or not values.dim():
            return {0: values.flatten()[outputs[0]]}
        return {0: values.gather(dim, outputs[0] if arguments.get("keepdim") else outputs[0].unsqueeze(dim))}
    if name == "topk" and not arguments.get("sorted", True):
        return {0: outputs[0].sort(arguments.get("dim", -1)).values}
    if name == "mode" and arguments["self"].dim():
        # Several values may be the most frequent.
        dim = arguments.get("dim", -1)
        return {
            0: (arguments["self"] == (outputs[0] if arguments.get("keepdim") else outputs[0].unsqueeze(dim))).sum(dim)
        }
    if name.startswith("unique_"):
        wanted = True, arguments.get("return_inverse"), arguments.get("return_counts")
        return {position: output for position, output in outputs.items() if wanted[position]}
    if name in ("linspace", "logspace") and not (outputs[0].is_floating_point() or outputs[0].is_complex()):
        return {}  # A rounding error decides which integer an element becomes.
    if name == "_linalg_svd":
        return {1: outputs[1]}
    if name == "linalg_qr":
        return {1: outputs[1].abs()}
    if name == "_linalg_slogdet":
        return {0: outputs[0], 1: outputs[1]}
    if name == "max_pool2d_backward" and _has_tied_maxima(arguments):
        return {0: outputs[0].sum((-2, -1))}
    if _writes_twice(name, arguments):
        return {}
    return {0: outputs[0]} if _FIRST_ONLY.fullmatch(name) else outputs


def _has_tied_maxima(arguments: Mapping[str, Any]) -> bool:
    """Return whether a pooling window has a tie.

    The CPU picks the first of equal elements, and among their ranks it picks the last.
    """
    _, image, *window = arguments.values()
    ranks = image.flatten().argsort(stable=True).argsort().view(image.shape)
    first, last = (torch.ops.aten.max_pool2d_with_indices(x.double(), *window)[1] for x in (image, ranks))
    return not torch.equal(first, last)


def _writes_twice(name: str, arguments: Mapping[str, Any]) -> bool:
    """Return whether an element is written twice. Which write wins is up to the device."""
    if name in ("index_put", "_index_put_impl", "_unsafe_index_put") and not arguments.get("accumulate"):
        shape = arguments["self"].shape
        places = torch.ops.aten.index(torch.arange(shape.numel(), device="cpu").view(shape), arguments["indices"])
        return bool(places.unique().numel() < places.numel())
    if name in ("index_copy", "put") or name.startswith("max_unpool"):
        index = arguments["index" if "index" in arguments else "indices"]
        return bool(index.unique().numel() < index.numel())
    if name == "scatter" and "src" in arguments and "reduce" not in arguments and arguments["index"].dim():
        return bool((arguments["index"].sort(arguments["dim"]).values.diff(dim=arguments["dim"]) == 0).any())
    return False
