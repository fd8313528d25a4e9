find_program(SPIN spin)
if(NOT SPIN)
  message(STATUS "spin is missing, so the models are not checked")
  return()
endif()

foreach(name arm await_receive doorbell ring shared_queue visit)
  add_test(NAME models_${name}
           COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check ${CMAKE_CURRENT_SOURCE_DIR}/${name}.pml)
  set_tests_properties(models_${name} PROPERTIES TIMEOUT 300)
endforeach()
