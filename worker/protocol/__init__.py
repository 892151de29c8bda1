"""The messages between the supervisor and a worker.

Each worker has one control socket. Each step under way has a runner, which has a socket of its own.

    control   supervisor: Plan, then StartRunner, Deadline, Permit, Expose, Protect, AllowChanges, BeginTurn, EndTurn
              worker:     Ready or Unfit, then RunnerStarted, Dial, Listening, BlockReport, Exceeded, Expired,
                          Attempt, Applied, ChangeReport, Starting, Handover
    a runner  supervisor: a StepRequest
              worker:     one StepReply; before it a browser may send Navigating, and wait for Proceed

Messages name a runner by its pid. Closing a runner's socket ends it, with every process that it started. Closing the
control socket ends the jail. The worker that undoes has no jail: it gets one Reverse, and answers Reversed or Failed.
"""
