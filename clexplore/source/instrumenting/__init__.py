"""One instrumenter, and on it the fault checker, the counters, the trace and the watch."""
