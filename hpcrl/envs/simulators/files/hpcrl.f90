! A compiled solver as hpcrl's environment, in Fortran. Link it with hpcrl.c. hpcrl.h describes each call.
!
! It needs no Fortran bindings of MPI. hpcrl_init returns an integer handle: with mpi_f08, that is comm%MPI_VAL.
module hpcrl
  use, intrinsic :: iso_c_binding
  implicit none
  private
  public :: hpcrl_init, hpcrl_describe, hpcrl_describe_choice, hpcrl_exchange, hpcrl_finish
  public :: hpcrl_log, hpcrl_workdir, hpcrl_refuse, hpcrl_describe_agents, hpcrl_agent_rewards

  integer, parameter, public :: HPCRL_RESET = 1, HPCRL_STEP = 2, HPCRL_STOP = 3
  integer, parameter, public :: HPCRL_RUNNING = 0, HPCRL_TERMINATED = 1, HPCRL_TRUNCATED = 2, HPCRL_FAILED = 3

  interface
    integer(c_int) function hpcrl_init() bind(c, name="hpcrl_init_for_fortran")
      import
    end function

    subroutine hpcrl_describe_choice(observation_size, choices) bind(c)
      import
      integer(c_int), value :: observation_size, choices
    end subroutine

    subroutine hpcrl_describe_agents(agents) bind(c)
      import
      integer(c_int), value :: agents
    end subroutine

    subroutine c_agent_rewards(rewards, count) bind(c, name="hpcrl_agent_rewards_for_fortran")
      import
      real(c_double), intent(in) :: rewards(*)
      integer(c_int), value :: count
    end subroutine

    integer(c_int) function hpcrl_finish() bind(c)
      import
    end function

    subroutine c_describe(observation_size, action_size, low, high) bind(c, name="hpcrl_describe")
      import
      integer(c_int), value :: observation_size, action_size
      real(c_double), intent(in) :: low(*), high(*)
    end subroutine

    integer(c_int) function c_exchange(observation, reward, outcome, action, seed) bind(c, name="hpcrl_exchange")
      import
      real(c_double), intent(in) :: observation(*)
      real(c_double), value :: reward
      integer(c_int), value :: outcome
      real(c_double), intent(inout) :: action(*)
      integer(c_int), intent(inout) :: seed
    end function

    subroutine c_require_sizes(observation_size, action_size) bind(c, name="hpcrl_require_sizes")
      import
      integer(c_int), value :: observation_size, action_size
    end subroutine

    subroutine c_log(name, value) bind(c, name="hpcrl_log")
      import
      character(kind=c_char), intent(in) :: name(*)
      real(c_double), value :: value
    end subroutine

    subroutine c_refuse(reason) bind(c, name="hpcrl_refuse")
      import
      character(kind=c_char), intent(in) :: reason(*)
    end subroutine

    type(c_ptr) function c_workdir() bind(c, name="hpcrl_workdir")
      import
    end function

    integer(c_size_t) function c_length(text) bind(c, name="strlen")
      import
      type(c_ptr), value :: text
    end function
  end interface

contains

  ! An action has as many numbers as there are bounds.
  subroutine hpcrl_describe(observation_size, low, high)
    integer(c_int), intent(in) :: observation_size
    real(c_double), intent(in) :: low(:), high(:)

    if (size(low) /= size(high)) call hpcrl_refuse("low and high differ in size")
    call c_describe(observation_size, size(low, kind=c_int), low, high)
  end subroutine

  integer function hpcrl_exchange(observation, reward, outcome, action, seed)
    real(c_double), intent(in) :: observation(:), reward
    integer(c_int), intent(in) :: outcome
    real(c_double), intent(inout) :: action(:)
    integer(c_int), intent(inout) :: seed

    call c_require_sizes(size(observation, kind=c_int), size(action, kind=c_int))
    hpcrl_exchange = c_exchange(observation, reward, outcome, action, seed)
  end function

  subroutine hpcrl_agent_rewards(rewards)
    real(c_double), intent(in) :: rewards(:)

    call c_agent_rewards(rewards, size(rewards, kind=c_int))
  end subroutine

  subroutine hpcrl_log(name, value)
    character(*), intent(in) :: name
    real(c_double), intent(in) :: value

    call c_log(trim(name)//c_null_char, value)
  end subroutine

  subroutine hpcrl_refuse(reason)
    character(*), intent(in) :: reason

    call c_refuse(trim(reason)//c_null_char)
  end subroutine

  function hpcrl_workdir() result(path)
    character(:), allocatable :: path
    character(kind=c_char), pointer :: letters(:)

    call c_f_pointer(c_workdir(), letters, [c_length(c_workdir())])
    allocate (character(size(letters)) :: path)
    if (size(letters) > 0) path = transfer(letters, path)
  end function

end module
