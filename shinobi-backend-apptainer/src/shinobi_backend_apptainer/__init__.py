"""The runtimes apptainer and singularity."""
