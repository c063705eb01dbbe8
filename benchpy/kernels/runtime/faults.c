/* Leaves the address of a memory fault where the supervisor finds it once the worker is dead. */
#define _POSIX_C_SOURCE 200809L
#include <signal.h>
#include <stddef.h>
#include <stdint.h>

#include "api.h"

static volatile uint64_t *fault_address;
static struct sigaction earlier;

static void record_and_die(int number, siginfo_t *info, void *context) {
    /* A signal that a process sent has no address. */
    if (info->si_code > 0)
        *fault_address = (uintptr_t)info->si_addr;
    sigaction(number, &earlier, NULL);
    if (info->si_code <= 0)
        raise(number);
}

void record_faults(uint64_t *address) {
    fault_address = address;
    struct sigaction action = {.sa_sigaction = record_and_die, .sa_flags = SA_SIGINFO};
    sigemptyset(&action.sa_mask);
    sigaction(SIGSEGV, &action, &earlier);
}
