"""The matcher: decides which queues accept a job."""
