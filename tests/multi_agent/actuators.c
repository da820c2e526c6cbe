/* Each of argv[1] agents sees a number, and earns most by answering with it. With argv[2], the number is 0 or 1
 * and the answer a choice. The shared reward is useless, so only each agent's own can teach anything. */
#include <stdlib.h>

#include "hpcrl.h"

enum { MOST = 64 };

int main(int argc, char **argv) {
    double seen[MOST], actions[MOST], rewards[MOST], low = -2, high = 2;
    int agents = atoi(argv[1]), chooses = argc > 2, steps = 0, seed, request, agent;
    hpcrl_init();
    if (chooses)
        hpcrl_describe_choice(1, 2);
    else
        hpcrl_describe(1, 1, &low, &high);
    hpcrl_describe_agents(agents);
    for (agent = 0; agent < agents; agent++) seen[agent] = 0;
    while ((request = hpcrl_exchange(seen, 0, steps == 4 ? HPCRL_TERMINATED : HPCRL_RUNNING, actions, &seed)) != HPCRL_STOP) {
        if (request == HPCRL_RESET) srand(seed);
        steps = request == HPCRL_RESET ? 0 : steps + 1;
        for (agent = 0; agent < agents; agent++) {
            rewards[agent] = steps ? -(actions[agent] - seen[agent]) * (actions[agent] - seen[agent]) : 0;
            seen[agent] = chooses ? rand() % 2 : 2.0 * rand() / RAND_MAX - 1;
        }
        hpcrl_agent_rewards(rewards);
    }
    return hpcrl_finish();
}
