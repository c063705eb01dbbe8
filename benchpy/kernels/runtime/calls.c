/* For benchpy.bind: calls a function whose parameters are known only at run time.
 *
 * Linux on x86-64 and on Arm passes the first eight floating-point arguments in vector registers,
 * the first six or eight others in integer registers, and the rest on the stack, in order, eight
 * bytes each. The caller clears the stack. So one prototype with enough parameters of both kinds
 * can call any function of numbers and pointers, if Python has put each argument in its place. */
#include <stdint.h>

#include "api.h"

#define EIGHT(type) type, type, type, type, type, type, type, type
#define EIGHT_FROM(a) (a)[0], (a)[1], (a)[2], (a)[3], (a)[4], (a)[5], (a)[6], (a)[7]

typedef void (*AnyFunction)(EIGHT(double), EIGHT(uint64_t), EIGHT(uint64_t), EIGHT(uint64_t),
                            EIGHT(uint64_t), EIGHT(uint64_t));

void call_repeatedly(const BoundArguments *call, int64_t calls) {
    const AnyFunction function = (AnyFunction)call->function;
    const uint64_t *words = call->words;
    for (int64_t i = 0; i < calls; i++)
        function(EIGHT_FROM(call->reals), EIGHT_FROM(words), EIGHT_FROM(words + 8),
                 EIGHT_FROM(words + 16), EIGHT_FROM(words + 24), EIGHT_FROM(words + 32));
}
