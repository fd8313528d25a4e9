# The stress driver uses this too.
add_library(holdings STATIC holdings.c)
target_include_directories(holdings PUBLIC .)
target_compile_definitions(holdings PRIVATE SOFTHCA_COMMAND="$<TARGET_FILE:softhca>")

add_library(bench_common STATIC queues.c)
target_link_libraries(bench_common PUBLIC util holdings ibverbs)

add_library(idle_thread MODULE idle_thread.c)
target_link_libraries(idle_thread PRIVATE pthread)

foreach(program busy crowd cycles floors footprint frames many registration signature stream writes)
  add_executable(${program} ${program}.c)
  target_link_libraries(${program} PRIVATE bench_common)
endforeach()
target_link_libraries(cycles PRIVATE rdmacm)
target_link_libraries(frames PRIVATE proto)
target_include_directories(signature PRIVATE ${PROJECT_SOURCE_DIR}/examples)

if(MPI_C_FOUND)
  foreach(program mpi_pingpong mpi_stream)
    add_executable(${program} ${program}.c)
    target_link_libraries(${program} PRIVATE MPI::MPI_C)
  endforeach()
endif()
