"""Builds a meter anew beside a store, and puts it in the place of the old one."""
