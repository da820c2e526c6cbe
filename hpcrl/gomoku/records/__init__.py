"""Game records: PSQ, SGF and pos notation."""
