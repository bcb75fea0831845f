"""Networks of many parts: `split` finds the parts, `fit` fits each, and `learner` plans on them."""
