"""Returns, advantages and the objectives built on them."""
