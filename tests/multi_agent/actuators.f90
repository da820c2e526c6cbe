! Each of three agents earns its own number and its action, which lies between 0 and 0.001.
program actuators
  use hpcrl
  implicit none

  double precision :: seen(3) = [1, 2, 6], actions(3) = 0
  integer :: comm, seed, status, request, outcome = HPCRL_RUNNING

  comm = hpcrl_init()
  call hpcrl_describe(1, low=[0d0], high=[1d-3])
  call hpcrl_describe_agents(3)
  do
    request = hpcrl_exchange(seen, 0d0, outcome, actions, seed)
    if (request == HPCRL_STOP) exit
    call hpcrl_agent_rewards(seen + actions)
    outcome = merge(HPCRL_TERMINATED, HPCRL_RUNNING, request == HPCRL_STEP)
  end do
  status = hpcrl_finish()
  stop status, quiet=.true.
end program
