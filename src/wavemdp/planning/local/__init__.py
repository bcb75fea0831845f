"""Planning for nodes that each choose from what they see."""
