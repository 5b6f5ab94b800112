"""Skill repos from the client's side: syncing, linting, the MCP bridge and measuring retrieval."""
