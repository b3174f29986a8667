"""The child process in which package code runs. Daemons never run it themselves."""
