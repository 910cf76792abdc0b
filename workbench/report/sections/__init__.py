"""The figures and numbers of each section. The words around them are in `sections.html`.

A section's function takes its population as a `ValueWithCode`, called `runs`, so that each figure
can print the call that draws it.
"""
