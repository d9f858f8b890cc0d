"""Decides which changes of outcome may go into the manifest, by rerunning tests. Start at `changes`.

It starts no process itself: `Rerunner` is given a function that does. Its terms:

- A *test* is a position in the run's results.
- A *victim* fails or crashes only after other tests, its *culprits*.
- A test is *apart* if it gets a process of its own, as a known crash or an isolated test does.
- A *queue* is the tests of the whole run, or of one xdist worker, in the order in which they ran.
- A test is *parted* from earlier ones that it needs when a crash, a restart or xdist puts them in other processes.
- To *simulate* is to run the tests that are not apart, as the next run will.
- To *screen* is to run tests together, but with a new process after each one that changes global state.
"""
