# Builds the table of microkernels once for each instruction set, into `rushlight_kernels`.

# The set's NAME is what RUSHLIGHT_ISA and `Model::isa` say. WRAPPER is in src/kernels/simd, and FEATURES is the
# `kernels::CpuFeature` that the code needs. The compiler's flags follow. A set that `EXTENDS` another builds
# only the rows that it `LISTS`, and takes the other's for the rest.
function(instruction_set name wrapper features)
  cmake_parse_arguments(set "" "EXTENDS;LISTS" "" ${ARGN})
  add_library(rushlight_${name} OBJECT kernels/microkernels/table.cpp)
  target_link_libraries(rushlight_${name} PRIVATE rushlight_base)
  target_compile_definitions(
    rushlight_${name} PRIVATE RUSHLIGHT_SIMD_HEADER="kernels/simd/${wrapper}.h" RUSHLIGHT_CPU_FEATURES=${features}
                              RUSHLIGHT_MICROKERNEL_TABLE=kMicrokernels_${name})
  target_compile_options(rushlight_${name} PRIVATE -fno-exceptions -fno-rtti ${rushlight_kernel_flags}
                                                   $<$<CONFIG:Release>:-O3> ${set_UNPARSED_ARGUMENTS})
  if(set_EXTENDS)
    target_compile_definitions(rushlight_${name} PRIVATE RUSHLIGHT_LISTS_${set_LISTS})
  endif()
  target_sources(rushlight_kernels PRIVATE $<TARGET_OBJECTS:rushlight_${name}>)
  set(instruction_sets "${instruction_sets}RL_ISA(${name},${set_EXTENDS})" PARENT_SCOPE)
endfunction()

# The best come first.
set(instruction_sets "")
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx512 -mavx512f -mavx512bw -mavx512vl -mfma)
  instruction_set(avx512bf16 avx512 kBfloat16Products EXTENDS avx512vnni LISTS BFLOAT16 ${avx512} -mavx512bf16)
  instruction_set(avx512vnni avx512 kAvx512Vnni EXTENDS avx512 LISTS INTEGER_PRODUCTS ${avx512} -mavx512vnni)
  instruction_set(avx512 avx512 kAvx512 ${avx512})
  instruction_set(avxvnni avx2 kAvxVnni EXTENDS avx2 LISTS INTEGER_PRODUCTS -mavx2 -mfma -mf16c -mavxvnni)
  instruction_set(avx2 avx2 kAvx2 -mavx2 -mfma -mf16c)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64|ARM64")
  # GCC's first scheduling pass moves loads so far ahead that the tiles' sums no longer fit the registers.
  set(keep_order $<$<CXX_COMPILER_ID:GNU>:-fno-schedule-insns>)
  set(dotprod -march=armv8.2-a+dotprod+fp16)
  # No other system has been seen to run it.
  if(CMAKE_SYSTEM_NAME MATCHES "Linux|Android")
    instruction_set(sme2 neon kMatrixUnit EXTENDS bf16 LISTS MATRIX_UNIT ${dotprod}+i8mm+bf16 ${keep_order})
  endif()
  instruction_set(bf16 neon kBfloat16Products EXTENDS i8mm LISTS BFLOAT16 ${dotprod}+i8mm+bf16 ${keep_order})
  instruction_set(i8mm neon kByteMatrices EXTENDS dotprod LISTS INTEGER_PRODUCTS ${dotprod}+i8mm ${keep_order})
  instruction_set(dotprod neon kDotProducts ${dotprod} ${keep_order})
  instruction_set(neon neon kBaseline -march=armv8-a ${keep_order})
endif()
instruction_set(portable $<IF:$<BOOL:${EMSCRIPTEN}>,wasm,portable> kBaseline)

set_property(SOURCE host/isa.cpp APPEND PROPERTY COMPILE_DEFINITIONS "RUSHLIGHT_INSTRUCTION_SETS=${instruction_sets}")
