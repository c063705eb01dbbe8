/* What the harness needs from C. It is built without OpenMP or special instructions, so any
 * process can load it. cffi reads this file too, so it has no preprocessor lines. */

/* Whether this CPU can run the kernels that are built for an instruction set. */
int cpu_runs(const char *isa);

/* From now on, a fault is written into this record of 1 MiB before it ends the process: the address
 * that was accessed at its start, and where the instruction is at its end. */
void record_faults(uint64_t *record);

/* Removes a range of memory from every cache of every core. */
void evict(const void *start, int64_t bytes);
