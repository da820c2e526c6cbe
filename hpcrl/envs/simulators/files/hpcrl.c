/* The solver's side of its messages with hpcrl. hpcrl.h says how to use it, and solver_link.py has the other side. */
#ifndef _XOPEN_SOURCE
#define _XOPEN_SOURCE 700
#endif

#include "hpcrl.h"

#include <sched.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { VERSION = 1, TAG = 18512, SOLVER_COLOUR = 1, BAD_INPUT = 2 };

/* HELLO, STOP and STOPPED are the same in all versions, so that a mismatch can be refused. */
enum kind { HELLO = 1, STOP, STOPPED, SETUP, DESCRIPTION, RESET, STEP, RESULT, ARRIVED, FAILING, REFUSAL, LEFT };

static const double SPIN_SECONDS = 1e-3, LONGEST_NAP_SECONDS = 1e-2;

typedef struct {
    int32_t kind, number[3];
} header;

typedef struct {
    char *bytes;
    size_t size, room;
} buffer;

static MPI_Comm copy = MPI_COMM_NULL;
static int *members, member_count, is_first; /* The copy's ranks in MPI_COMM_WORLD. */
static int client; /* The rank of hpcrl's that gets the next result. */
static int owns_mpi, is_joined, is_ready, is_stopped, status;
static int observation_numbers, action_numbers, action_choices; /* Of one agent. */
static int agent_count = 1, has_agents;
static int arrivals, any_failed, any_signal; /* Of the other ranks, at the first. */
static buffer incoming, outgoing, bounds, names, values, workdir, agent_rewards;
static volatile sig_atomic_t received_signal;
static pid_t process;

static char *extend(buffer *b, size_t size) {
    if (b->size + size > b->room || !b->bytes) {
        b->room = 2 * (b->size + size) + 1;
        b->bytes = (char *)realloc(b->bytes, b->room);
        if (!b->bytes) {
            fputs("error: hpcrl.c has run out of memory.\n", stderr);
            MPI_Abort(MPI_COMM_WORLD, 1);
        }
    }
    b->size += size;
    return b->bytes + b->size - size;
}

static void append(buffer *b, const void *data, size_t size) {
    if (size) memcpy(extend(b, size), data, size);
}

static void begin_message(int kind, int first, int second, int third) {
    header head = {kind, {first, second, third}};
    outgoing.size = 0;
    append(&outgoing, &head, sizeof head);
}

/* MPI's own waits would hold on to the core. This one naps, for longer as the wait goes on. */
static void pause_since(double began) {
    double waited = MPI_Wtime() - began, seconds = waited / 32;
    struct timespec nap = {0, 0};
    if (waited < SPIN_SECONDS) {
        sched_yield();
        return;
    }
    nap.tv_nsec = (long)(1e9 * (seconds < LONGEST_NAP_SECONDS ? seconds : LONGEST_NAP_SECONDS));
    nanosleep(&nap, NULL);
}

static void send_to(const buffer *message, int rank) {
    double began = MPI_Wtime();
    MPI_Request request;
    int done = 0;
    MPI_Isend(message->bytes, (int)message->size, MPI_BYTE, rank, TAG, MPI_COMM_WORLD, &request);
    for (MPI_Test(&request, &done, MPI_STATUS_IGNORE); !done; MPI_Test(&request, &done, MPI_STATUS_IGNORE))
        pause_since(began);
}

/* Wait for a message, put it in `incoming`, and return its header. */
static header receive(void) {
    double began = MPI_Wtime();
    MPI_Status probed;
    header head;
    int found = 0, size, polls;
    for (polls = 0; !found; polls++) {
        if (polls && polls % 2 == 0) pause_since(began); /* A probe may only fetch what the next one finds. */
        MPI_Iprobe(MPI_ANY_SOURCE, TAG, MPI_COMM_WORLD, &found, &probed);
    }
    MPI_Get_count(&probed, MPI_BYTE, &size);
    incoming.size = 0;
    MPI_Recv(extend(&incoming, size), size, MPI_BYTE, probed.MPI_SOURCE, TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    memcpy(&head, incoming.bytes, sizeof head);
    if (head.kind == ARRIVED) {
        arrivals++;
        any_failed |= head.number[0];
        if (head.number[1]) any_signal = head.number[1];
    } else if (head.kind == STOP) {
        is_stopped = 1;
        status = head.number[0];
        begin_message(STOPPED, 0, 0, 0);
        send_to(&outgoing, probed.MPI_SOURCE);
    }
    return head;
}

/* Tell hpcrl that this rank plays no more, and say so again to any later request, until it stops the job. */
static void leave(int kind, const char *reason) {
    int must_tell = 1;
    while (!is_stopped) {
        header head;
        if (must_tell) {
            begin_message(kind, 0, 0, 0);
            append(&outgoing, reason, strlen(reason));
            send_to(&outgoing, client);
        }
        head = receive();
        must_tell = head.kind == RESET || head.kind == STEP;
        if (must_tell) client = head.number[0];
    }
}

static void end_process(void) {
    MPI_Finalize();
    exit(status);
}

static void at_exit(void) {
    int is_finalized;
    MPI_Finalized(&is_finalized);
    if (is_finalized || getpid() != process) return;
    leave(LEFT, "exited");
    MPI_Finalize();
}

static int at_finalize(MPI_Comm comm, int key, void *value, void *extra) {
    (void)comm, (void)key, (void)value, (void)extra;
    leave(LEFT, "called MPI_Finalize");
    return MPI_SUCCESS;
}

static int are_same(const char *variable, const char *other) {
    return getenv(variable) && getenv(other) && strcmp(getenv(variable), getenv(other)) == 0;
}

/* On one node hpcrl keeps MPI off the network, and both programs must agree. This runs before main, since
 * the solver may start MPI itself. variables.py has the same values, and a user's own win. */
#ifdef __GNUC__
__attribute__((constructor))
#endif
static void keep_off_network(void) {
    char library[MPI_MAX_LIBRARY_VERSION_STRING];
    int length;
    if (!are_same("OMPI_COMM_WORLD_LOCAL_SIZE", "OMPI_COMM_WORLD_SIZE") && !are_same("MPI_LOCALNRANKS", "PMI_SIZE") &&
        (getenv("SLURM_HET_SIZE") || !are_same("SLURM_STEP_TASKS_PER_NODE", "SLURM_STEP_NUM_TASKS")))
        return;
    MPI_Get_library_version(library, &length);
    if (strncmp(library, "MPICH", 5) != 0 && strncmp(library, "Open MPI", 8) != 0) return;
    setenv("UCX_TLS", "^tcp", 0);
    setenv("FI_TCP_IFACE", "lo", 0);
    setenv("FI_SOCKETS_IFACE", "lo", 0);
    setenv("OMPI_MCA_btl", "^tcp,openib,ofi,uct,usnic", 0);
}

static void note_signal(int number) { received_signal = number; }

/* hpcrl saves the run on these signals, and needs the solver's last steps for that. */
static void catch_signals(void) {
    struct sigaction action;
    memset(&action, 0, sizeof action);
    action.sa_handler = note_signal;
    action.sa_flags = SA_RESTART;
    sigaction(SIGUSR1, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    sigaction(SIGINT, &action, NULL);
}

/* Return the first rank of the job that is not one of the solvers', or -1. */
static int first_other_rank(MPI_Comm solvers) {
    MPI_Group all, own, others;
    int count, zero = 0, rank = -1;
    MPI_Comm_group(MPI_COMM_WORLD, &all);
    MPI_Comm_group(solvers, &own);
    MPI_Group_difference(all, own, &others);
    MPI_Group_size(others, &count);
    if (count) MPI_Group_translate_ranks(others, 1, &zero, all, &rank);
    if (count) MPI_Group_free(&others);
    MPI_Group_free(&own);
    MPI_Group_free(&all);
    return rank;
}

static void say_hello(void) {
    char host[MPI_MAX_PROCESSOR_NAME] = "";
    const char *node = getenv("SLURMD_NODENAME");
    int length;
    MPI_Get_processor_name(host, &length);
    if (!node) node = host;
    begin_message(HELLO, VERSION, 0, 0);
    append(&outgoing, node, strlen(node));
    send_to(&outgoing, client);
}

MPI_Comm hpcrl_init(void) {
    MPI_Comm solvers;
    header setup;
    int is_started, rank, key;
    if (is_joined) return copy;
    catch_signals();
    MPI_Initialized(&is_started);
    owns_mpi = !is_started;
    keep_off_network();
    if (owns_mpi) MPI_Init(NULL, NULL);
    catch_signals(); /* Again, since MPI installs handlers of its own. */
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_split(MPI_COMM_WORLD, SOLVER_COLOUR, rank, &solvers);
    client = first_other_rank(solvers);
    if (client < 0) {
        if (rank == 0)
            fputs("error: this solver finds no hpcrl in its MPI job. Start both, with the MPI library that it was "
                  "built for: mpiexec -n 1 hpcrl robot env.id=solver env.ranks=K : -n M SOLVER\n", stderr);
        status = BAD_INPUT;
        end_process();
    }
    say_hello();
    setup = receive();
    if (is_stopped) end_process();
    member_count = setup.number[1];
    members = (int *)malloc(member_count * sizeof *members);
    memcpy(members, incoming.bytes + sizeof setup, member_count * sizeof *members);
    is_first = rank == members[0];
    MPI_Comm_split(solvers, setup.number[0], rank, &copy);
    MPI_Comm_free(&solvers);

    is_joined = 1;
    process = getpid();
    atexit(at_exit);
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, at_finalize, &key, NULL);
    MPI_Comm_set_attr(MPI_COMM_SELF, key, NULL);
    return copy;
}

void hpcrl_refuse(const char *reason) {
    hpcrl_init();
    leave(REFUSAL, reason);
    end_process();
}

static void describe(int observation_size, int action_size, int choices) {
    if (is_ready) hpcrl_refuse("it was described again after its first hpcrl_exchange");
    if (observation_size < 1 || action_size < 1) hpcrl_refuse("its observation and its action each need a number");
    observation_numbers = observation_size;
    action_numbers = action_size;
    action_choices = choices;
    bounds.size = 0;
}

void hpcrl_describe(int observation_size, int action_size, const double *low, const double *high) {
    describe(observation_size, action_size, 0);
    append(&bounds, low, action_size * sizeof *low);
    append(&bounds, high, action_size * sizeof *high);
}

void hpcrl_describe_choice(int observation_size, int choices) {
    if (choices < 1) hpcrl_refuse("hpcrl_describe_choice was given no choices");
    describe(observation_size, 1, choices);
}

void hpcrl_describe_agents(int agents) {
    if (is_ready) hpcrl_refuse("it was described again after its first hpcrl_exchange");
    if (agents < 1) hpcrl_refuse("hpcrl_describe_agents was given no agents");
    agent_count = agents;
    has_agents = 1;
}

void hpcrl_agent_rewards(const double *rewards) {
    agent_rewards.size = 0;
    append(&agent_rewards, rewards, agent_count * sizeof *rewards);
}

void hpcrl_log(const char *name, double value) {
    append(&names, name, strlen(name) + 1);
    append(&values, &value, sizeof value);
}

const char *hpcrl_workdir(void) { return workdir.size ? workdir.bytes : ""; }

static void send_description(void) {
    double agents = agent_count;
    hpcrl_init();
    if (!observation_numbers) hpcrl_refuse("it called hpcrl_exchange before hpcrl_describe");
    begin_message(DESCRIPTION, observation_numbers, action_numbers, action_choices);
    append(&outgoing, bounds.bytes, bounds.size);
    if (has_agents) append(&outgoing, &agents, sizeof agents);
    send_to(&outgoing, client);
    is_ready = 1;
}

static void send_result(const double *observation, double reward, int outcome) {
    int has_failed = outcome == HPCRL_FAILED, agent;
    if (outcome < HPCRL_RUNNING || outcome > HPCRL_FAILED) hpcrl_refuse("hpcrl_exchange was given an unknown outcome");
    if (has_failed && member_count > 1) { /* The copy's other ranks may be waiting for this one. */
        begin_message(FAILING, 0, 0, 0);
        send_to(&outgoing, client);
    }
    if (!is_first) {
        begin_message(ARRIVED, has_failed, received_signal, 0);
        send_to(&outgoing, members[0]);
        return;
    }
    while (arrivals < member_count - 1 && !is_stopped) receive();
    if (is_stopped) return;
    begin_message(RESULT, any_failed ? HPCRL_FAILED : outcome, received_signal ? received_signal : any_signal,
                  (int)(values.size / sizeof(double)));
    append(&outgoing, agent_rewards.bytes, agent_rewards.size);
    for (agent = 0; !agent_rewards.size && agent < agent_count; agent++) append(&outgoing, &reward, sizeof reward);
    append(&outgoing, observation, agent_count * observation_numbers * sizeof *observation);
    append(&outgoing, values.bytes, values.size);
    append(&outgoing, names.bytes, names.size);
    send_to(&outgoing, client);
    arrivals = any_failed = 0;
}

int hpcrl_exchange(const double *observation, double reward, int outcome, double *action, int *seed) {
    header request;
    int member;
    if (is_stopped) return HPCRL_STOP;
    if (is_ready)
        send_result(observation, reward, outcome);
    else
        send_description();
    names.size = values.size = agent_rewards.size = 0;
    if (is_stopped) return HPCRL_STOP;
    request = receive();
    if (is_stopped) return HPCRL_STOP;
    for (member = 1; is_first && member < member_count; member++) send_to(&incoming, members[member]);
    client = request.number[0];
    if (request.kind == STEP) {
        memcpy(action, incoming.bytes + sizeof request, agent_count * action_numbers * sizeof *action);
        return HPCRL_STEP;
    }
    *seed = request.number[1];
    workdir.size = 0;
    append(&workdir, incoming.bytes + sizeof request, incoming.size - sizeof request);
    append(&workdir, "", 1);
    return HPCRL_RESET;
}

int hpcrl_finish(void) {
    hpcrl_init();
    leave(LEFT, "called hpcrl_finish");
    if (owns_mpi) MPI_Finalize();
    owns_mpi = 0;
    return status;
}

/* For hpcrl.f90, whose communicators are integers and whose arrays know their sizes. */

int hpcrl_init_for_fortran(void) { return (int)MPI_Comm_c2f(hpcrl_init()); }

void hpcrl_require_sizes(int observation_size, int action_size) {
    char reason[160];
    int observed = agent_count * observation_numbers, acted = agent_count * action_numbers;
    if (!observed || (observation_size == observed && action_size == acted)) return;
    snprintf(reason, sizeof reason, "it described %d observed numbers and %d in an action, but exchanges %d and %d",
             observed, acted, observation_size, action_size);
    hpcrl_refuse(reason);
}

void hpcrl_agent_rewards_for_fortran(const double *rewards, int count) {
    if (count != agent_count) hpcrl_refuse("hpcrl_agent_rewards needs one reward for each agent");
    hpcrl_agent_rewards(rewards);
}
