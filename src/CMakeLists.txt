find_path(VERBS_INCLUDE infiniband/verbs.h)
find_path(NETLINK_INCLUDE netlink/route/route.h PATH_SUFFIXES libnl3)
find_library(JANSSON_LIBRARY jansson)
find_library(UMAD_LIBRARY ibumad)
find_path(DW_INCLUDE elfutils/libdwfl.h)
find_path(VALGRIND_INCLUDE valgrind/memcheck.h)
find_library(CURSES_LIBRARY ncursesw)
if(NOT VERBS_INCLUDE OR NOT NETLINK_INCLUDE OR NOT JANSSON_LIBRARY OR NOT UMAD_LIBRARY
   OR NOT DW_INCLUDE OR NOT CURSES_LIBRARY OR NOT VALGRIND_INCLUDE)
  message(FATAL_ERROR "libibverbs-dev, libibumad-dev, libnl-route-3-dev, libjansson-dev, libdw-dev, "
                      "libncurses-dev and valgrind are needed; scripts/setup installs them")
endif()
find_package(Threads REQUIRED)

# The build tree has the same bin/ and lib/ as an install, so the command runs from either.
set(library_directory lib/softhca)

# Processes that share memory must agree on its layout, so the version that they exchange has a
# mark of the files that define it.
set(layout_files ipc/arena.h proto/mlx5_queues.h abi/control_message.h abi/counters.h abi/fabric.h abi/figures.h abi/guest.h abi/journal.h abi/watched.h abi/hosts.c abi/records.h ipc/visit.h
                 ipc/route_counter.h abi/subnet.h abi/trace.h abi/interface.h abi/steering.h util/gid.h
                 abi/injection.h ipc/capture_feed.h abi/verb.h proto/bth.h proto/rdmap.h
                 proto/frame.h proto/toeplitz.h
                 mem/shared_copy.c mem/owner_copy.c mem/holes.c
                 hca/tag_match.h hca/xrc_share.h manager/cm/cm.h)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${layout_files})
set(layout "")
foreach(file IN LISTS layout_files)
  file(SHA256 ${CMAKE_CURRENT_SOURCE_DIR}/${file} hash)
  string(SHA256 layout "${layout}${hash}")
endforeach()
string(SUBSTRING ${layout} 0 8 layout)
set_source_files_properties(ipc/control.c PROPERTIES COMPILE_DEFINITIONS SOFTHCA_LAYOUT="${layout}")

if(NOT SOFTHCA_SANITIZE AND NOT SOFTHCA_FUZZ AND CMAKE_C_COMPILER_ID STREQUAL "GNU")
  check_ipo_supported(RESULT CMAKE_INTERPROCEDURAL_OPTIMIZATION LANGUAGES C)
endif()

# These run while other threads are stopped, which may hold a lock of a sanitizer's. So the compiler
# must add no call of its own to them, not even to memcpy.
set_source_files_properties(
  util/interval_tree.c util/mapping.c util/procfs.c util/range_set.c util/vma.c
  front/uar/jump.c mem/attributes.c mem/claims.c mem/holds.c mem/job.c mem/move.c mem/restart.c
  mem/snapshot.c mem/stop.c
  PROPERTIES COMPILE_OPTIONS "-ffreestanding;-fno-lto;-fno-sanitize=thread")

# layer(FOLDER KIND BELOW...): the files of one folder, which may use the layers below it. Its target
# has underscores for the folder's slashes.
function(layer folder kind)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.c ${folder}/*_${CMAKE_SYSTEM_PROCESSOR}.S)
  list(FILTER sources EXCLUDE REGEX "/main\\.c$")
  string(REPLACE / _ name ${folder})
  add_library(${name} ${kind} ${sources})
  target_link_libraries(${name} PUBLIC ${ARGN})
endfunction()

layer(util STATIC Threads::Threads ${CMAKE_DL_LIBS})
target_include_directories(util PUBLIC ${CMAKE_CURRENT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
target_compile_definitions(util PUBLIC SOFTHCA_VERSION="${PROJECT_VERSION}"
                                       SOFTHCA_NIC_PROGRAM="softhca-nic"
                                       SOFTHCA_CLUSTER_PROGRAM="softhca-cluster"
                                       SOFTHCA_VFIO_PROGRAM="softhca-vfio"
                                       SOFTHCA_LIBRARY_FROM_BIN="../${library_directory}")
layer(proto STATIC util)
layer(abi STATIC proto)
layer(ipc STATIC abi)
layer(net STATIC ipc)
layer(mem STATIC ipc)
layer(hca STATIC mem)
layer(steering STATIC hca)
layer(transport STATIC hca)
layer(transport/shm STATIC steering)
layer(transport/roce STATIC transport transport_shm net)
layer(transport/iwarp STATIC transport transport_shm net)
layer(diag STATIC transport_roce transport_iwarp)
layer(mlx5 STATIC transport_shm)
layer(pci STATIC mlx5 diag)
layer(manager/ib STATIC ipc)
layer(manager/cm STATIC manager_ib)
layer(manager/sysfs STATIC ipc)
layer(manager STATIC manager_cm manager_sysfs net)
layer(tools/cli STATIC manager ${JANSSON_LIBRARY})
layer(tools/nic STATIC tools_cli ibverbs ${UMAD_LIBRARY} nl-route-3 nl-3)
target_include_directories(tools_nic SYSTEM PRIVATE ${NETLINK_INCLUDE})
layer(tools/cluster STATIC tools_cli nl-route-3 nl-3)
target_include_directories(tools_cluster SYSTEM PRIVATE ${NETLINK_INCLUDE})

# It is never linked with libibverbs: it must not change which one a program loads.
layer(front STATIC diag)
layer(tools/vfio STATIC front pci tools_cli)
layer(front/interpose OBJECT front)
layer(front/verbs OBJECT front)
layer(front/library OBJECT front)
layer(front/uar OBJECT front mlx5)
layer(front/uverbs OBJECT front mlx5)

# preload(MODEL NAME LAYERS...): the library that a program of that model is started with.
function(preload model name)
  set(exports ${CMAKE_CURRENT_SOURCE_DIR}/front/library/${model}/exports.map)
  add_library(library_${model} MODULE front/library/${model}/main.c)
  target_link_libraries(library_${model} PRIVATE front_library front_verbs front_interpose ${ARGN})
  set_target_properties(library_${model} PROPERTIES
    OUTPUT_NAME ${name}
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${library_directory}
    LINK_DEPENDS ${exports})
  target_link_options(library_${model} PRIVATE LINKER:--version-script=${exports}
    LINKER:-z,nodelete LINKER:-z,now LINKER:-Bsymbolic-functions LINKER:--hash-style=gnu)
  install(TARGETS library_${model} LIBRARY DESTINATION ${library_directory})
endfunction()

preload(softhca softhca)
preload(mlx5 softhca-mlx5 front_uar front_uverbs)

# A sanitizer calls its functions before it is ready itself.
add_library(library_heap MODULE front/heap/main.c front/heap/blocks.c front/interpose/symbols.c)
target_include_directories(library_heap PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_options(library_heap PRIVATE -fno-builtin -fno-sanitize=all)
target_link_options(library_heap PRIVATE -fno-sanitize=all LINKER:-z,now)
set_target_properties(library_heap PROPERTIES
  OUTPUT_NAME softhca-heap LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${library_directory})
install(TARGETS library_heap LIBRARY DESTINATION ${library_directory})

foreach(name middleware valgrind)
  configure_file(tools/cli/${name}.supp ${PROJECT_BINARY_DIR}/${library_directory}/${name}.supp COPYONLY)
  install(FILES tools/cli/${name}.supp DESTINATION ${library_directory})
endforeach()

add_executable(softhca tools/cli/main.c)
target_link_libraries(softhca PRIVATE tools_cli ${CURSES_LIBRARY})
set_target_properties(softhca PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

foreach(name nic cluster vfio)
  add_executable(softhca-${name} tools/${name}/main.c)
  target_link_libraries(softhca-${name} PRIVATE tools_${name})
  set_target_properties(softhca-${name} PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${library_directory})
endforeach()

install(TARGETS softhca RUNTIME DESTINATION bin)
install(FILES tools/cli/completion.bash DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions
        RENAME softhca)
install(TARGETS softhca-nic softhca-cluster softhca-vfio RUNTIME DESTINATION ${library_directory})

