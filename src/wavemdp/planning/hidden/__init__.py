"""Planning from what a policy can see, when some states are hidden.

`pomdp` turns a model into matrices. `points` searches for a controller, which is one of `graphs`,
and `grid` and `delay` bound it; `joint` gives these their turns. `parts` takes many hidden parts,
and `planner` chooses between the two.
"""
