"""Records of what happened, and the one verdict that is read from them."""
