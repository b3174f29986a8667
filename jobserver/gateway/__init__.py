"""HTTP in front of a server: the API, metrics and the dashboard.

It is a client in a process of its own. It forwards each request's token, and the server checks it.
"""
