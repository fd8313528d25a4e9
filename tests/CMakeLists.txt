find_library(CMOCKA_LIBRARY cmocka)
if(NOT CMOCKA_LIBRARY)
  message(STATUS "cmocka is missing, so the tests are not built")
  return()
endif()

include(CheckLanguage)
check_language(CXX)
if(CMAKE_CXX_COMPILER)
  enable_language(CXX)
endif()

# Tests with real processes or threads poll, and share the host's ports, so they are RUN_SERIAL.

# behaviour(NAME ENVIRONMENT...): the whole suite on one path, in a fabric of its own.
add_library(harness OBJECT behaviour/cm_link.c behaviour/ether.c behaviour/harness.c
                           behaviour/link.c behaviour/memory.c behaviour/path.c)
target_link_libraries(harness PUBLIC ibverbs rdmacm ${CMOCKA_LIBRARY} pthread ${CMAKE_DL_LIBS})
file(GLOB sources CONFIGURE_DEPENDS behaviour/test_*.c)
add_executable(behaviour_tests ${sources})
target_include_directories(behaviour_tests PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(behaviour_tests PRIVATE harness)
string(SHA1 tree ${PROJECT_BINARY_DIR})
string(SUBSTRING ${tree} 0 8 tree)
function(behaviour name)
  # The longest message takes seconds, so it goes once by each way of moving bytes.
  if(SOFTHCA_SANITIZE OR name MATCHES "^(auto_pid_namespace|iwarp|ib)$")
    set(filters * rdma_message_of_2_gib)
  endif()
  if(SOFTHCA_SANITIZE STREQUAL thread)
    set(filters threads_*)
  endif()
  add_test(NAME behaviour_${name}
           COMMAND softhca run --fabric test-${tree}-${name} --devices 2 --ports 2 --
                   $<TARGET_FILE:behaviour_tests> ${filters})
  set_tests_properties(behaviour_${name} PROPERTIES ENVIRONMENT "${ARGN};SOFTHCA_EXPLAIN=1"
                       FAIL_REGULAR_EXPRESSION "no reason was given" LABELS native TIMEOUT 900
                       RUN_SERIAL ON)
endfunction()
behaviour(auto SOFTHCA_MEMORY=auto)
if(NOT SOFTHCA_SANITIZE) # to keep CI short
  behaviour(copy SOFTHCA_MEMORY=copy)
  behaviour(iwarp SOFTHCA_LINK=iwarp)
  behaviour(auto_pid_namespace SOFTHCA_MEMORY=auto SOFTHCA_TEST_PID_NAMESPACE=1)
endif()
behaviour(copy_pid_namespace SOFTHCA_MEMORY=copy SOFTHCA_TEST_PID_NAMESPACE=1)
behaviour(roce_wire SOFTHCA_PATH=wire)
behaviour(iwarp_wire SOFTHCA_LINK=iwarp SOFTHCA_PATH=wire SOFTHCA_MEMORY=copy)
behaviour(ib SOFTHCA_LINK=ib)
if(SOFTHCA_SANITIZE STREQUAL thread)
  return()
endif()

# Some seconds of what scripts/stress does for an hour.
file(GLOB sources CONFIGURE_DEPENDS stress/*.c)
add_executable(stress ${sources})
string(LENGTH "${SOFTHCA_SANITIZE}" sanitized)
target_compile_definitions(stress PRIVATE SANITIZED=${sanitized})
target_link_libraries(stress PRIVATE holdings ibverbs rdmacm pthread)
file(STRINGS stress/paths paths)
foreach(path IN LISTS paths)
  string(REGEX REPLACE " ?--[a-z]+ " "_" name ${path})
  separate_arguments(options UNIX_COMMAND ${path})
  add_test(NAME stress${name}
           COMMAND softhca run --fabric test-${tree}-stress${name} --devices 2 ${options} --
                   $<TARGET_FILE:stress> 1 3 50)
  set_tests_properties(stress${name} PROPERTIES LABELS native TIMEOUT 300 RUN_SERIAL ON)
endforeach()

add_executable(hairpin_steps programs/hairpin_steps.c)
target_include_directories(hairpin_steps PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(hairpin_steps PRIVATE harness)
add_test(NAME hairpin_steps
         COMMAND softhca run --fabric test-${tree}-steps --devices 2 --profile small --settings
                 ${CMAKE_CURRENT_SOURCE_DIR}/programs/hairpin_steps.conf -- $<TARGET_FILE:hairpin_steps>)
set_tests_properties(hairpin_steps PROPERTIES LABELS native TIMEOUT 300 RUN_SERIAL ON
                     ENVIRONMENT GLIBC_TUNABLES=glibc.malloc.tcache_count=0)

# Each of these changes the subnet, and so has its own.
find_library(IBMAD_LIBRARY ibmad)
file(GLOB sources CONFIGURE_DEPENDS subnet/*.c)
if(IBMAD_LIBRARY)
  add_executable(subnet_tests ${sources})
  target_compile_definitions(subnet_tests PRIVATE SOFTHCA_COMMAND="$<TARGET_FILE:softhca>")
  target_link_libraries(subnet_tests PRIVATE harness ${IBMAD_LIBRARY} ibumad)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${sources})
  foreach(source IN LISTS sources)
    file(STRINGS ${source} lines REGEX "^(SOLO|PAIR)_TEST")
    foreach(line IN LISTS lines)
      string(REGEX MATCH "[a-z][a-z0-9_]+" name ${line})
      string(SHA1 fabric ${tree}${name})
      string(SUBSTRING ${fabric} 0 8 fabric)
      add_test(NAME subnet_${name}
               COMMAND softhca run --fabric test-${fabric} --devices 2 --ports 2 --
                       $<TARGET_FILE:subnet_tests> ${name})
      set_tests_properties(subnet_${name} PROPERTIES ENVIRONMENT SOFTHCA_LINK=ib TIMEOUT 300
                           RUN_SERIAL ON)
    endforeach()
  endforeach()
endif()

add_library(simulation STATIC simulation/adapter.c simulation/cm_host.c simulation/network.c
                              simulation/workload.c)
target_link_libraries(simulation PUBLIC roce iwarp fabric)

foreach(kind unit simulation)
  file(GLOB sources CONFIGURE_DEPENDS ${kind}/test_*.c)
  foreach(source IN LISTS sources)
    get_filename_component(name ${source} NAME_WE)
    add_executable(${name} ${source})
    target_link_libraries(${name} PRIVATE simulation ${CMOCKA_LIBRARY})
    add_test(NAME ${kind}_${name} COMMAND ${name})
    set_tests_properties(${kind}_${name} PROPERTIES LABELS native TIMEOUT 300)
  endforeach()
endforeach()
set_tests_properties(unit_test_guard unit_test_lock PROPERTIES RUN_SERIAL ON)
target_compile_definitions(test_captures PRIVATE CAPTURES="${CMAKE_CURRENT_SOURCE_DIR}/captures")

file(GLOB sources CONFIGURE_DEPENDS fuzz/fuzz_*.c)
foreach(source IN LISTS sources)
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE nic simulation)
  if(SOFTHCA_FUZZ)
    target_link_options(${name} PRIVATE -fsanitize=fuzzer)
  else()
    target_sources(${name} PRIVATE fuzz/seeded.c)
    add_test(NAME ${name} COMMAND ${name})
    set_tests_properties(${name} PROPERTIES LABELS native TIMEOUT 300)
  endif()
endforeach()

# A library built with a sanitizer can be loaded only into programs that have it too.
if(SOFTHCA_SANITIZE OR SOFTHCA_FUZZ)
  return()
endif()

foreach(name loopback loopback_asan loopback_dlopen)
  add_executable(${name} programs/loopback.c)
endforeach()
target_link_libraries(loopback PRIVATE ibverbs)
target_link_libraries(loopback_asan PRIVATE ibverbs -fsanitize=address)
target_compile_options(loopback_asan PRIVATE -fsanitize=address)
target_link_libraries(loopback_dlopen PRIVATE ${CMAKE_DL_LIBS})
target_compile_definitions(loopback_dlopen PRIVATE LOAD_VERBS)
foreach(name exhaust glutton misuse victim)
  add_executable(${name} programs/${name}.c)
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/include)
  target_link_libraries(${name} PRIVATE ibverbs)
endforeach()
target_compile_options(misuse PRIVATE -fno-optimize-sibling-calls)
add_executable(soak programs/soak.c)
target_link_libraries(soak PRIVATE ibverbs rdmacm)
foreach(name orphan partner starve)
  add_executable(${name} programs/${name}.c programs/caller.c)
  target_link_libraries(${name} PRIVATE ibverbs rdmacm ibumad pthread)
endforeach()
set_target_properties(starve PROPERTIES ENABLE_EXPORTS ON)
add_executable(cm_route programs/cm_route.c)
target_link_libraries(cm_route PRIVATE rdmacm)
if(MPI_C_FOUND)
  add_executable(mpi_check programs/mpi_check.c)
  target_link_libraries(mpi_check PRIVATE MPI::MPI_C)
endif()
find_library(GLOO_LIBRARY gloo)
if(GLOO_LIBRARY AND CMAKE_CXX_COMPILER)
  add_executable(gloo_check programs/gloo_check.cc)
  set_target_properties(gloo_check PROPERTIES COMPILE_OPTIONS "")
  target_link_libraries(gloo_check PRIVATE ${GLOO_LIBRARY} pthread)
endif()
add_executable(forbid programs/forbid.c)
add_executable(static_program programs/forbid.c)
target_link_options(static_program PRIVATE -static)

file(GLOB sources CONFIGURE_DEPENDS programs/test_*.py)
foreach(source IN LISTS sources)
  get_filename_component(name ${source} NAME_WE)
  add_test(NAME programs_${name} COMMAND /usr/bin/python3 -B -m unittest -v ${name}
           WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}/programs)
  set_tests_properties(programs_${name} PROPERTIES
                       ENVIRONMENT SOFTHCA_BUILD=${PROJECT_BINARY_DIR} TIMEOUT 900 RUN_SERIAL ON)
endforeach()

add_subdirectory(models)
