"""The task families that ship with metarl."""
