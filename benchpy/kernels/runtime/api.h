/* What the harness needs from C. It is built without OpenMP or special instructions, so any
 * process can load it. cffi reads this file too, so it has no preprocessor lines. */

/* Whether this CPU can run the kernels that are built for an instruction set. */
int cpu_runs(const char *isa);

/* From now on, a fault is written into this record of 1 MiB before it ends the process: the address
 * that was accessed at its start, and where the instruction is at its end. */
void record_faults(uint64_t *record);

/* Removes a range of memory from every cache of every core. */
void evict(const void *start, int64_t bytes);

/* A function's address, and its arguments where the calling convention puts them. */
typedef struct {
    uintptr_t function;
    double reals[8];    /* The vector registers. A float is the low half of one. */
    uint64_t words[40]; /* The integer registers, and then the stack. */
} BoundArguments;

void call_repeatedly(const BoundArguments *call, int64_t calls);
