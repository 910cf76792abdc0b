"""What the workshop paper does otherwise than the full one."""

from workbench.analysis.heads import Convention

WORKSHOP = Convention(split="ood", threshold=0.5, last_layer=True)
