/* Start-up, and output by semihosting. */

#include "board.h"

#include <stdint.h>
#include <string.h>

extern char data_start[], data_end[], data_in_flash[], zeros_start[], zeros_end[], stack_top[];

int main(void);

static void ask_debugger(uint32_t operation, const void* argument) {
  __asm__ volatile("mov r0, %0\n mov r1, %1\n bkpt 0xab"
                   :
                   : "r"(operation), "r"(argument)
                   : "r0", "r1", "memory");
}

void print(const char* text) { ask_debugger(0x04, text); }

static void stop(uint32_t status) {
  const uint32_t reason[] = {0x20026, status};
  for (;;) ask_debugger(0x20, reason);
}

static void fault(void) {
  print("fault\n");
  stop(3);
}

void start(void) {
  /* Turns on the FPU, and with it Helium. */
  *(volatile uint32_t*)0xe000ed88 |= 0xf << 20;
  __asm__ volatile("dsb\n isb" : : : "memory");
  memcpy(data_start, data_in_flash, data_end - data_start);
  memset(zeros_start, 0, zeros_end - zeros_start);
  stop(main());
}

__attribute__((section(".vectors"), used)) static const void* const vectors[] = {stack_top, start, fault,
                                                                                 fault};
