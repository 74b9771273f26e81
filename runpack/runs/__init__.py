"""Run folders: records, state and logs."""
