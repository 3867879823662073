"""Running a plan: the scheduler, and the one pipeline that every task goes through."""
