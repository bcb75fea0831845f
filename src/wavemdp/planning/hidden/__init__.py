"""Planning from what a policy can see, when some states are hidden."""
