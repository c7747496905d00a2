"""Stellar RPC servers."""
