#pragma once

/* Goes to the debugger, or to the emulator. */
void print(const char* text);
