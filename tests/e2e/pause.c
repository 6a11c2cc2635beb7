/* Waits for SIGTERM. It holds the namespaces of each Pod, and is the workload of the tests. */

#include <signal.h>
#include <unistd.h>

static void stop(int number) {
    (void)number;
    _exit(0);
}

int main(void) {
    signal(SIGTERM, stop);
    for (;;) {
        pause();
    }
}
