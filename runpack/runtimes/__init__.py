"""The container runtimes: Apptainer or Singularity, and Docker."""
