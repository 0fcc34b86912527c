# Leaves the npm package in `package`, in the build folder.
set(package ${PROJECT_BINARY_DIR}/package)
foreach(file README.md chat.js errors.js heap.js index.d.ts index.js language.js remote.js task.js task_worker.js tensors.js worker.js)
  configure_file(${file} ${package}/${file} COPYONLY)
endforeach()
configure_file(package.json ${package}/package.json @ONLY)
configure_file(${PROJECT_SOURCE_DIR}/LICENSE ${package}/LICENSE COPYONLY)

# An engine refuses a whole module for one instruction that it lacks, so there is a second module. It has its own
# microkernels, which the linker takes before those of the library.
add_library(rushlight_relaxed OBJECT ${PROJECT_SOURCE_DIR}/src/kernels/microkernels/table.cpp)
target_link_libraries(rushlight_relaxed PRIVATE rushlight_base)
target_compile_definitions(rushlight_relaxed PRIVATE $<TARGET_PROPERTY:rushlight_portable,COMPILE_DEFINITIONS>)
target_compile_options(rushlight_relaxed PRIVATE $<TARGET_PROPERTY:rushlight_portable,COMPILE_OPTIONS> -mrelaxed-simd)

# Adds a module that exports the functions of these headers.
function(add_modules name library methods)
  set(exports _aligned_alloc _free)
  foreach(header IN LISTS ARGN)
    file(READ ${PROJECT_SOURCE_DIR}/include/rushlight/${header} text)
    string(REGEX MATCHALL "rushlight_[a-z_]+\\(" functions "${text}")
    list(TRANSFORM functions REPLACE "(.+)\\(" "_\\1")
    list(APPEND exports ${functions})
  endforeach()
  list(JOIN exports , exports)
  foreach(module ${name} ${name}-relaxed)
    add_executable(${module} layout.c)
    target_link_libraries(${module} PRIVATE ${library})
    set_target_properties(${module} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${package}/wasm SUFFIX .mjs)
    # Waiting for a thread beyond the pool would hang a browser, so starting one fails.
    target_link_options(
      ${module} PRIVATE --no-entry -sEXPORTED_FUNCTIONS=${exports} -sEXPORTED_RUNTIME_METHODS=${methods}
      -sENVIRONMENT=web,worker,node -sALLOW_MEMORY_GROWTH -sMAXIMUM_MEMORY=4GB -sSTACK_SIZE=8MB
      -sDEFAULT_PTHREAD_STACK_SIZE=1MB -sPTHREAD_POOL_SIZE=Module.workers -sPTHREAD_POOL_SIZE_STRICT=2
      -sFILESYSTEM=$<STREQUAL:${name},text> -Wno-pthreads-mem-growth -Wno-version-check)
  endforeach()
  target_link_libraries(${name}-relaxed PRIVATE rushlight_relaxed)
endfunction()

add_modules(tensors rushlight::runtime wasmMemory c.h)
if(TARGET rushlight_text)
  add_modules(text rushlight::tasks wasmMemory,FS c.h c_tasks.h c_text.h)
endif()
