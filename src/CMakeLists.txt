find_path(VERBS_INCLUDE infiniband/verbs.h)
find_path(NETLINK_INCLUDE netlink/route/route.h PATH_SUFFIXES libnl3)
find_library(JANSSON_LIBRARY jansson)
find_library(UMAD_LIBRARY ibumad)
find_path(DW_INCLUDE elfutils/libdwfl.h)
find_library(CURSES_LIBRARY ncursesw)
if(NOT VERBS_INCLUDE OR NOT NETLINK_INCLUDE OR NOT JANSSON_LIBRARY OR NOT UMAD_LIBRARY
   OR NOT DW_INCLUDE OR NOT CURSES_LIBRARY)
  message(FATAL_ERROR "libibverbs-dev, libibumad-dev, libnl-route-3-dev, libjansson-dev, libdw-dev "
                      "and libncurses-dev are needed; scripts/setup installs them")
endif()
find_package(Threads REQUIRED)

# The build tree has the same bin/ and lib/ as an install, so the command runs from either.
set(library_directory lib/softhca)

# Processes that share memory must agree on its layout, so the version that they exchange has a
# mark of the files that define it.
set(layout_files shm/arena.h shm/control.h shm/counters.h shm/fabric.h shm/records.h shm/visit.h
                 shm/flow.h shm/subnet.h shm/trace.h shm/interface.h shm/steering.h base/gid.h
                 shm/injection.h shm/tap.h shm/verb.h wire/bth.h wire/rdmap.h
                 wire/frame.h wire/toeplitz.h
                 memory/errand.c memory/assist.c memory/holes.c
                 core/tag_match.h core/xrc_share.h mgmt/cm.h)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${layout_files})
set(layout "")
foreach(file IN LISTS layout_files)
  file(SHA256 ${CMAKE_CURRENT_SOURCE_DIR}/${file} hash)
  string(SHA256 layout "${layout}${hash}")
endforeach()
string(SUBSTRING ${layout} 0 8 layout)
set_source_files_properties(shm/control.c PROPERTIES COMPILE_DEFINITIONS SOFTHCA_LAYOUT="${layout}")

if(NOT SOFTHCA_SANITIZE AND NOT SOFTHCA_FUZZ AND CMAKE_C_COMPILER_ID STREQUAL "GNU")
  check_ipo_supported(RESULT CMAKE_INTERPROCEDURAL_OPTIMIZATION LANGUAGES C)
endif()

# These run while other threads are stopped, which may hold a lock of a sanitizer's. So the compiler
# must add no call of its own to them, not even to memcpy.
set_source_files_properties(
  base/interval_tree.c base/mapping.c base/procfs.c base/range_set.c base/vma.c
  memory/attributes.c memory/claims.c memory/holds.c memory/job.c memory/move.c memory/restart.c
  memory/snapshot.c memory/stop.c
  PROPERTIES COMPILE_OPTIONS "-ffreestanding;-fno-lto;-fno-sanitize=thread")

# layer(NAME KIND BELOW...): the files of one folder, which may use the layers below it.
function(layer name kind)
  file(GLOB sources CONFIGURE_DEPENDS ${name}/*.c ${name}/*_${CMAKE_SYSTEM_PROCESSOR}.S)
  list(FILTER sources EXCLUDE REGEX "/main\\.c$")
  add_library(${name} ${kind} ${sources})
  target_link_libraries(${name} PUBLIC ${ARGN})
endfunction()

layer(base STATIC Threads::Threads ${CMAKE_DL_LIBS})
target_include_directories(base PUBLIC ${CMAKE_CURRENT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
target_compile_definitions(base PUBLIC SOFTHCA_VERSION="${PROJECT_VERSION}"
                                       SOFTHCA_NIC_PROGRAM="softhca-nic"
                                       SOFTHCA_LIBRARY_FROM_BIN="../${library_directory}")
layer(wire STATIC base)
layer(shm STATIC wire)
layer(net STATIC shm wire)
layer(memory STATIC shm)
layer(core STATIC memory wire)
layer(ethernet STATIC core)
layer(transport STATIC ethernet)
layer(roce STATIC transport)
layer(iwarp STATIC core)
layer(link STATIC roce iwarp net)
layer(debugging STATIC link)
layer(subnet STATIC shm)
layer(mgmt STATIC subnet)
layer(fabric STATIC mgmt net)
layer(cli STATIC fabric ${JANSSON_LIBRARY})
layer(nic STATIC cli ibverbs ${UMAD_LIBRARY} nl-route-3 nl-3)
target_include_directories(nic SYSTEM PRIVATE ${NETLINK_INCLUDE})

# It is never linked with libibverbs: it must not change which one a program loads.
layer(preload MODULE debugging)
set_target_properties(preload PROPERTIES
  OUTPUT_NAME softhca
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${library_directory}
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/preload/exports.map)
target_link_options(preload PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/preload/exports.map
  LINKER:-z,nodelete LINKER:-z,now LINKER:-Bsymbolic-functions LINKER:--hash-style=gnu)

add_executable(softhca cli/main.c)
target_link_libraries(softhca PRIVATE cli ${CURSES_LIBRARY})
set_target_properties(softhca PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

add_executable(softhca-nic nic/main.c)
target_link_libraries(softhca-nic PRIVATE nic)
set_target_properties(softhca-nic PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${library_directory})

install(TARGETS softhca RUNTIME DESTINATION bin)
install(FILES cli/completion.bash DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions
        RENAME softhca)
install(TARGETS softhca-nic RUNTIME DESTINATION ${library_directory})
install(TARGETS preload LIBRARY DESTINATION ${library_directory})
