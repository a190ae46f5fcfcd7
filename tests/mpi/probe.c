/* Each thread of each rank prints where the kernel lets it run, as a line of JSON.
   With "WHAT RANK", that rank then fails in that way while the others wait for it. */
#define _GNU_SOURCE
#include <mpi.h>
#include <omp.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static void report(int rank, int size, int sum) {
    char host[64], line[4096];
    cpu_set_t mask;
    int policy = -1;
    unsigned long nodes[16] = {0};
    gethostname(host, sizeof host);
    sched_getaffinity(0, sizeof mask, &mask);
    syscall(SYS_get_mempolicy, &policy, nodes, 8 * sizeof nodes, NULL, 0);
    int at = sprintf(line,
                     "{\"rank\": %d, \"size\": %d, \"sum\": %d, \"thread\": %d, \"host\": \"%s\", "
                     "\"pid\": %d, \"policy\": %d, \"nodes\": %lu, \"cpus\": [",
                     rank, size, sum, omp_get_thread_num(), host, getpid(), policy, nodes[0]);
    for (int cpu = 0, seen = 0; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, &mask)) at += sprintf(line + at, seen++ ? ", %d" : "%d", cpu);
    at += sprintf(line + at, "]}\n");
    if (write(1, line, at) != at) exit(1);
}

int main(int argc, char **argv) {
    int rank, size, sum, provided;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
#pragma omp parallel
    report(rank, size, sum);
    MPI_Barrier(MPI_COMM_WORLD);
    if (argc > 2 && (rank == atoi(argv[2]) || !strcmp(argv[1], "pause"))) {
        if (!strcmp(argv[1], "exit")) exit(7);
        if (!strcmp(argv[1], "leave")) exit(0);
        if (!strcmp(argv[1], "abort")) MPI_Abort(MPI_COMM_WORLD, 7);
        if (!strcmp(argv[1], "kill")) raise(SIGKILL);
        pause();
    }
    MPI_Barrier(MPI_COMM_WORLD);
    return MPI_Finalize();
}
