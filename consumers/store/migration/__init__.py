"""Brings a store of an earlier release to the present format. No other code knows an older one."""
