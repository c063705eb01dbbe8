/* Leaves the address and the instruction of a fault where the supervisor finds them once the worker
 * is dead. The heap may be damaged by then, so the handler allocates nothing. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <ucontext.h>
#include <unistd.h>

#include "api.h"

enum { RECORD_BYTES = 1 << 20, TEXT_BYTES = 4096, STACK_BYTES = 1 << 16 };

/* The end of the record. crash_record.py reads it. */
typedef struct {
    uint64_t is_set, instruction;
    /* The line of /proc/self/maps that holds the instruction, or nothing. */
    char mapping[TEXT_BYTES];
    /* The exported function that holds it, if the library's file is gone. */
    char function[TEXT_BYTES];
} Site;

static const int SIGNALS[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE};
static struct sigaction earlier[NSIG];
static volatile uint64_t *fault_address;
static Site *site;
static atomic_bool is_taken, is_recorded;

/* Returns false on a CPU whose context this file does not know. */
static bool find_instruction(const ucontext_t *context, uint64_t *instruction) {
#if defined(__x86_64__)
    *instruction = (uint64_t)context->uc_mcontext.gregs[REG_RIP];
    return true;
#elif defined(__aarch64__)
    *instruction = context->uc_mcontext.pc;
    return true;
#else
    return false;
#endif
}

/* Reads a hexadecimal number and the character after it. */
static uint64_t read_number(const char **text) {
    uint64_t number = 0;
    for (char c; (c = *(*text)++) >= '0';)
        number = number * 16 + (uint64_t)(c >= 'a' ? c - 'a' + 10 : c - '0');
    return number;
}

static bool mapping_holds(const char *line, uint64_t address) {
    uint64_t start = read_number(&line), end = read_number(&line);
    return start <= address && address < end;
}

static void find_mapping(uint64_t address, char *line) {
    static char chunk[TEXT_BYTES];
    int maps = open("/proc/self/maps", O_RDONLY), length = 0;
    bool is_found = false;
    for (ssize_t count; !is_found && (count = read(maps, chunk, sizeof chunk)) > 0;) {
        for (ssize_t i = 0; i < count && !is_found; i++) {
            if (chunk[i] == '\n') {
                line[length] = 0;
                is_found = mapping_holds(line, address);
                length = 0;
            } else if (length < TEXT_BYTES - 1) {
                line[length++] = chunk[i];
            }
        }
    }
    if (!is_found)
        line[0] = 0;
    close(maps);
}

static void record_site(const ucontext_t *context) {
    if (!find_instruction(context, &site->instruction))
        return;
    find_mapping(site->instruction, site->mapping);
    site->function[0] = 0;
    site->is_set = true;
    /* dladdr takes a lock, so it is only for a library that the supervisor cannot read. */
    Dl_info found;
    if (strstr(site->mapping, " (deleted)") &&
        dladdr((void *)(uintptr_t)site->instruction, &found) && found.dli_sname)
        strncpy(site->function, found.dli_sname, TEXT_BYTES - 1);
}

static void record_and_die(int number, siginfo_t *info, void *context) {
    /* A signal that a process sent has no address. */
    bool is_fault = info->si_code > 0;
    /* Threads often fault together. The others must not end the process while the first writes. */
    if (is_fault && !atomic_exchange(&is_taken, true)) {
        if (number == SIGSEGV)
            *fault_address = (uintptr_t)info->si_addr;
        record_site(context);
        is_recorded = true;
    }
    while (is_taken && !is_recorded)
        sched_yield();
    sigaction(number, &earlier[number], NULL);
    if (!is_fault)
        raise(number);
}

/* With a stack of its own, the handler also runs when this thread has overflowed its stack. */
static void provide_stack(void) {
    static char stack[STACK_BYTES];
    stack_t current;
    if (sigaltstack(NULL, &current) == 0 && current.ss_flags & SS_DISABLE)
        sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL);
}

void record_faults(uint64_t *record) {
    fault_address = record;
    site = (Site *)((char *)record + RECORD_BYTES) - 1;
    provide_stack();
    struct sigaction action = {.sa_sigaction = record_and_die, .sa_flags = SA_SIGINFO | SA_ONSTACK};
    sigfillset(&action.sa_mask);
    for (size_t i = 0; i < sizeof SIGNALS / sizeof *SIGNALS; i++)
        sigaction(SIGNALS[i], &action, &earlier[SIGNALS[i]]);
}
