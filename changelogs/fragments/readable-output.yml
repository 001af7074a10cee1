---
minor_changes:
  - The playbooks print their cluster once, then their progress, then one summary. Summaries and tables are plain text within 120
    columns, under Ansible's default callback and in AWX.
  - A failure is told in short lines, with the subject and cause, what has changed and the next step. Nodes with the same cause share a
    line, also in a result's ``reasons`` and ``summary``. ``conditions`` and ``blockers`` still have every node.
  - With ``--diff``, an object that is created or deleted is one line, and nodes or pods with the same change are shown once. Add ``-v`` to
    see every object whole.
  - Upgrades, waits for operands and large batches of writes show a count and an estimate.
  - A driver that ends its life within 90 days is advice in the run that chooses it, in an upgrade's plan and in the doctor's report. It is
    no longer a warning in every run.
breaking_changes:
  - The role ``operands`` fails in its last task, whose message may only refer to the lines above it. In a ``rescue``, read
    ``operands_result.msg`` and ``operands_result.reasons`` instead of ``ansible_failed_result``. They now also cover a failed upgrade or wait.
