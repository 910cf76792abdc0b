"""The loss of `Examples`, for the engines that use autograd."""

from jaxtyping import Float
from torch import Tensor


def example_losses(
    logits: Float[Tensor, "*batch classes"],
    fits: Float[Tensor, "*batch classes"],
    weights: Float[Tensor, "*batch"],
) -> Float[Tensor, "*batch"]:
    """`-weight * log(p . fits)`. For a label it is cross-entropy, and rounds as torch's does."""
    return -weights * (logits.log_softmax(-1) + fits.log()).logsumexp(-1)
