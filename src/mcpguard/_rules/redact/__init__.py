"""`redact`: takes secrets out of whatever a tool returns or raises."""
