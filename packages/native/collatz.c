/* Finds the number below a limit whose Collatz sequence is the longest.
 *
 *   Linux:    cc -O2 -shared -fPIC -o collatz.so collatz.c
 *   Windows:  cl /O2 /LD collatz.c
 *   MinGW:    x86_64-w64-mingw32-gcc -O2 -shared -o collatz.dll collatz.c
 *
 *   jobowner run native limit:=1000000
 */
#include <stdio.h>
#include <string.h>

#include "idlegrid.h"

/* Tasks and outputs travel as bytes. 64-bit fields lie alike on every platform. */
typedef struct { unsigned long long start, stop; } span;
typedef struct { unsigned long long number, steps; } record;

enum { NUMBERS_PER_TASK = 50000 };

int idlegrid_split(idlegrid_call *call) {
    long long limit;
    if (sscanf(call->data, "{\"limit\": %lld}", &limit) != 1 || limit < 2) {
        call->log("Give a limit of 2 or more, such as limit:=1000000");
        return 1;
    }
    for (long long start = 1; start < limit; start += NUMBERS_PER_TASK) {
        span task = {start, limit - start < NUMBERS_PER_TASK ? limit : start + NUMBERS_PER_TASK};
        call->emit(IDLEGRID_BYTES, &task, sizeof task);
    }
    return 0;
}

int idlegrid_map(idlegrid_call *call) {
    span task;
    memcpy(&task, call->data, sizeof task);
    record best = {task.start, 0};
    for (unsigned long long number = task.start; number < task.stop; number++) {
        unsigned long long steps = 0;
        for (unsigned long long n = number; n != 1; steps++) {
            if (n % 2 && n > (~0ULL - 1) / 3) {
                call->log("A sequence outgrew 64 bits. Lower the limit.");
                return 1;
            }
            n = n % 2 ? 3 * n + 1 : n / 2;
        }
        if (steps > best.steps) best = (record){number, steps};
    }
    call->emit(IDLEGRID_BYTES, &best, sizeof best);
    return 0;
}

int idlegrid_reduce(idlegrid_call *call) {
    record best = {1, 0}, output;
    while (call->next()) {
        memcpy(&output, call->data, sizeof output);
        if (output.steps > best.steps) best = output;
    }
    char json[80];
    snprintf(json, sizeof json, "{\"number\": %llu, \"steps\": %llu}", best.number, best.steps);
    call->emit(IDLEGRID_JSON, json, strlen(json));
    return 0;
}
