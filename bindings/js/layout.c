/* The sizes and offsets that the JavaScript counts on. */

#include "rushlight/c_tasks.h"

#define AT(type, field, offset) _Static_assert(offsetof(rushlight_##type, field) == (offset), #field)
#define SIZE(type, bytes) _Static_assert(sizeof(rushlight_##type) == (bytes), #type)

SIZE(error, 512);
SIZE(tensor, 208);
AT(tensor, dtype, 4);
AT(tensor, rank, 8);
AT(tensor, sizes, 16);
SIZE(port, 248);
AT(port, tensor, 8);
AT(port, scale, 216);
AT(port, zero_point, 220);
AT(port, mutated, 224);
SIZE(options, 72);
AT(options, memory_limit, 8);
AT(options, loop_budget, 16);
SIZE(source, 32);
AT(source, memory, 4);
AT(source, size, 24);
SIZE(sampling, 96);
AT(sampling, json, 48);
SIZE(buffer, 8);
SIZE(speed, 32);
SIZE(image, 20);
SIZE(audio, 24);
AT(audio, samples, 8);
SIZE(segment, 24);
AT(segment, text, 16);
