"""Making re-runs right: what may be reused, and which version of the data each step must see.

`docs/reruns.md` gives the rules from the user's side.
"""
