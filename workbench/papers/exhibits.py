"""Where `replication.py` finds the figure that bears on each claim."""

from workbench.papers.figures import EXHIBIT_OF as EXHIBIT_OF
