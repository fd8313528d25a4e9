# The stress driver uses this too.
add_library(holdings STATIC holdings.c)
target_include_directories(holdings PUBLIC .)
target_compile_definitions(holdings PRIVATE SOFTHCA_COMMAND="$<TARGET_FILE:softhca>")

add_library(bench_common STATIC queues.c)
target_link_libraries(bench_common PUBLIC base holdings ibverbs)

foreach(program crowd cycles floors footprint frames many signature writes)
  add_executable(${program} ${program}.c)
  target_link_libraries(${program} PRIVATE bench_common)
endforeach()
target_link_libraries(cycles PRIVATE rdmacm)
target_link_libraries(frames PRIVATE wire)
target_include_directories(signature PRIVATE ${PROJECT_SOURCE_DIR}/examples)

if(MPI_C_FOUND)
  add_executable(mpi_pingpong mpi_pingpong.c)
  target_link_libraries(mpi_pingpong PRIVATE MPI::MPI_C)
endif()
