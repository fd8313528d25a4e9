cmake_minimum_required(VERSION 3.18)
project(softhca VERSION 0.1.0 DESCRIPTION "A software RDMA adapter" LANGUAGES C ASM)

include(CheckIPOSupported)
include(CheckStructHasMember)
include(GNUInstallDirs)

option(SOFTHCA_WERROR "Treat warnings as errors" OFF)
option(SOFTHCA_ASSERT "Assert the invariants, at a cost in speed" OFF)
option(SOFTHCA_TESTS "Build the tests, if cmocka is installed" ON)
option(SOFTHCA_FUZZ "Link the fuzz targets with libFuzzer (needs clang)" OFF)
set(SOFTHCA_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "" FORCE)
endif()
if(NOT CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|aarch64)$")
  message(FATAL_ERROR "softhca runs on x86-64 and AArch64, not on ${CMAKE_SYSTEM_PROCESSOR}")
endif()

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

add_compile_definitions(_GNU_SOURCE)
add_compile_options(
  -Wall -Wextra -Wshadow -Wconversion -Wformat=2 -Wundef -Wvla -Wstrict-prototypes
  -Wmissing-prototypes -Wno-missing-field-initializers
  $<$<BOOL:${SOFTHCA_WERROR}>:-Werror>
  -ffile-prefix-map=${PROJECT_SOURCE_DIR}/=)
if(SOFTHCA_ASSERT OR SOFTHCA_SANITIZE OR SOFTHCA_FUZZ)
  add_compile_options(-UNDEBUG)
endif()
if(SOFTHCA_SANITIZE)
  # Reports need only lines, and these levels build much sooner.
  add_compile_options(-O1 -g1 -fsanitize=${SOFTHCA_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${SOFTHCA_SANITIZE})
  # ThreadSanitizer ignores fences, which can only make it report more.
  add_compile_options($<$<C_COMPILER_ID:GNU>:-Wno-tsan>)
endif()
if(SOFTHCA_FUZZ)
  add_compile_options(-fsanitize=fuzzer-no-link)
  add_link_options(-fsanitize=fuzzer-no-link)
endif()

# The headers of rdma-core before release 44, as in Ubuntu 22.04, which is supported until
# April 2027, lack the atomic write.
check_struct_has_member("struct ibv_qp_ex" wr_atomic_write infiniband/verbs.h HAVE_ATOMIC_WRITE)
if(NOT HAVE_ATOMIC_WRITE)
  add_compile_definitions(SOFTHCA_OLD_VERBS IBV_WR_ATOMIC_WRITE=15 IBV_WC_ATOMIC_WRITE=9
                          IBV_QP_EX_WITH_ATOMIC_WRITE=4096)
endif()

find_package(MPI QUIET COMPONENTS C)

add_subdirectory(src)
add_subdirectory(bench)
add_subdirectory(examples)
if(SOFTHCA_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()

install(FILES docs/reference/softhca.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
file(GLOB pages docs/reference/*.3)
install(FILES ${pages} DESTINATION ${CMAKE_INSTALL_MANDIR}/man3)
install(FILES docs/reference/softhcadv.7 DESTINATION ${CMAKE_INSTALL_MANDIR}/man7)
install(DIRECTORY include/softhca DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(FILES README.md CHANGELOG.md CONTRIBUTING.md LICENSE DESTINATION ${CMAKE_INSTALL_DOCDIR})
install(DIRECTORY examples DESTINATION ${CMAKE_INSTALL_DOCDIR} PATTERN CMakeLists.txt EXCLUDE)
install(DIRECTORY docs DESTINATION ${CMAKE_INSTALL_DOCDIR} REGEX "\\.[137]$" EXCLUDE)

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The softhca maintainers")
set(CPACK_PACKAGE_DESCRIPTION
    "Gives unmodified libibverbs, librdmacm and libibumad programs an adapter,\nwith no hardware, kernel module or root.")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION net)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "libibverbs1, ibverbs-providers, librdmacm1, libisal2, libdw1")
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "ibverbs-utils, perftest, rdmacm-utils")
include(CPack)
