"""The JobServer: splits jobs, schedules their tasks and keeps everything on disk."""
