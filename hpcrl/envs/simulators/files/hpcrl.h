/* A compiled solver as hpcrl's environment. Compile hpcrl.c with the solver, and start both in one MPI job:
 *
 *     mpiexec -n 1 hpcrl robot env.id=solver env.ranks=2 : -n 8 ./solver
 *
 * Every rank of the solver makes the same calls, from one thread. The first rank of a copy speaks for it. */
#ifndef HPCRL_H
#define HPCRL_H

#include <mpi.h>

#ifdef __cplusplus
extern "C" {
#endif

/* What hpcrl asks for. */
enum { HPCRL_RESET = 1, HPCRL_STEP = 2, HPCRL_STOP = 3 };

/* How the episode stands. A task's own end is TERMINATED, and a time limit is TRUNCATED. */
enum { HPCRL_RUNNING = 0, HPCRL_TERMINATED = 1, HPCRL_TRUNCATED = 2, HPCRL_FAILED = 3 };

/* Join the job, and return this copy's communicator. Use it wherever the solver would use MPI_COMM_WORLD.
 * Call it in place of MPI_Init, or right after. If hpcrl refuses its settings, the program exits here. */
MPI_Comm hpcrl_init(void);

/* State the sizes, and the bounds of each number of an action. */
void hpcrl_describe(int observation_size, int action_size, const double *low, const double *high);

/* The same, for an action that is one of 0 to choices - 1. It comes as action[0]. */
void hpcrl_describe_choice(int observation_size, int choices);

/* Have so many agents share one policy. The described sizes are then one agent's, and an observation or an action
 * holds the first agent's numbers, then the second's, and so on. Call it before the first hpcrl_exchange. */
void hpcrl_describe_agents(int agents);

/* Give each agent a reward of its own in the next result, in place of the one that all share. */
void hpcrl_agent_rewards(const double *rewards);

/* Give hpcrl the result of its last request, wait for the next, and return which that is.
 * HPCRL_RESET sets *seed, and HPCRL_STEP fills in action. The first call has no result, and none is read. */
int hpcrl_exchange(const double *observation, double reward, int outcome, double *action, int *seed);

/* Add a named number to the next result, for env.log. */
void hpcrl_log(const char *name, double value);

/* Return the folder of the episode under way, which is empty without env.workdir=true. */
const char *hpcrl_workdir(void);

/* End the job with this reason: before the first hpcrl_exchange as bad input, and later as a fault. */
void hpcrl_refuse(const char *reason);

/* Call after HPCRL_STOP, and exit with the status that it returns. It ends MPI if hpcrl_init started it. */
int hpcrl_finish(void);

#ifdef __cplusplus
}
#endif

#endif
