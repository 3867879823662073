"""Runs that go on without the process that began them: each task is a job of a scheduler."""
