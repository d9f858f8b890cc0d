"""Decides which changes of outcome may go into the manifest, by rerunning tests. Start at `changes`.

It starts no process itself: `Rerunner` is given a function that does. Here a test is its position in the results.
"""
