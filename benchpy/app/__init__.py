"""The two programs: a session, which runs a job and writes its reports, and a worker."""
