---
minor_changes:
  - The playbooks ``hosts``, ``upgrade`` and ``maintain`` print one summary for all hosts. Hosts with the same steps, or the same cause
    of a failure, share their lines, and a long installation shows a count and an estimate.
  - A host role includes only the tasks that its plan names, so a preview and a run with nothing to do are shorter and faster.
  - In a preview of hosts, ``--diff`` shows the files that would change. A new file is one line, and ``-v`` shows it whole.
  - A rollout on a large inventory takes only a few hosts through its rounds at a time, and the others wait without any task.
