"""What the guard and the pytest processes of a run tell each other. Nothing here imports pytest or torch.

The guard makes a run's folder, and starts one pytest process at a time. The first one collects, and then journals each
test as it runs it. If it crashes or passes a time limit, the guard journals that and starts a successor, which reads
the journal and goes on. The process that runs the last test writes pytest's reports. The guard then decides from the
journal whether the run is green, and may start further processes to rerun tests.

| In the run's folder   | Holds                  | Written by                   | Read by               |
|-----------------------|------------------------|------------------------------|-----------------------|
| `invocation`          | `Invocation`           | the guard, once              | every process         |
| `launch`              | `Launch`               | the guard, for each process  | that process          |
| `run-started`         | `RunStarted`           | the first process            | the guard, successors |
| `collection`          | `Collection`           | the first to reach the tests | successors            |
| `journal`             | the other `events`     | each process, and the guard  | the guard, successors |
| `rerun-journal`       | the same               | a rerun                      | the guard             |
| `status`              | `Status`, in memory    | the running process          | the guard             |
| `stack`, `capture.*`, | what a crash leaves    | the running process          | the guard             |
| `console.*`, `mute.*` |                        |                              |                       |
| `run-finished`        | `RunFinished`          | the last process             | the guard             |
| `torch-import`        | how torch was imported | the first to import it       | spare processes       |
| `worker-setup`        | xdist's arguments      | a worker's guard             | its processes         |

A socket carries the rest: the word that lets a waiting process start, and a fork server's notes (see `control`).
"""
