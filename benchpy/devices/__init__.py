"""Where kernels run. A device allocates guarded memory, copies, times calls and flushes caches."""
