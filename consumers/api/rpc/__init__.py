"""Stellar RPC's read methods, with its fields, its types and its error codes."""
