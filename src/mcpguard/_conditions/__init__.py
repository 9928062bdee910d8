"""Conditions on a call: paths, facts and operators. Nothing here knows a rule or a storage."""
