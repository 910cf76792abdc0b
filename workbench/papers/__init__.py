"""What only the two bracket papers need: their claims, figures and hand-built forecast features."""
