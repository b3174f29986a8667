"""The TaskNode: runs tasks on a PC while its owner is away."""
