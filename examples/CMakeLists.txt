enable_language(C)
add_executable(run_from_c run_from_c.c)
target_link_libraries(run_from_c PRIVATE rushlight::c)

if(TARGET rushlight::text)
  add_executable(chat_from_c chat_from_c.c)
  target_link_libraries(chat_from_c PRIVATE rushlight::c)
endif()

if(TARGET rushlight::tasks)
  add_executable(transcribe_from_cpp transcribe_from_cpp.cpp)
  target_link_libraries(transcribe_from_cpp PRIVATE rushlight::tasks)
endif()

add_executable(camera_frames camera_frames.cpp)
target_link_libraries(camera_frames PRIVATE rushlight::runtime)

add_executable(native_kernel native_kernel.cpp)
target_link_libraries(native_kernel PRIVATE rushlight::runtime)

if(TARGET rushlight::compiler)
  add_executable(own_backend own_backend.cpp)
  target_link_libraries(own_backend PRIVATE rushlight::compiler)
endif()

if(TARGET rushlight::executorch)
  add_executable(executorch_app executorch_app.cpp)
  target_link_libraries(executorch_app PRIVATE executorch::runtime rushlight::executorch)
endif()
