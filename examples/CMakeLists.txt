set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI QUIET COMPONENTS CXX)
if(NOT MPI_FOUND)
  message(NOTICE "MPI was not found: mpi_attention is neither built nor tested")
  return()
endif()

add_executable(mpi_attention mpi_attention.cpp)
target_link_libraries(mpi_attention PRIVATE seqweave::seqweave MPI::MPI_CXX)
set_target_properties(mpi_attention PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
seqweave_settings(mpi_attention)

add_test(NAME mpi_attention
  COMMAND ${MPIEXEC_EXECUTABLE} ${MPIEXEC_NUMPROC_FLAG} 4 $<TARGET_FILE:mpi_attention> 2)
# Open MPI stays on this machine, whoever the user is and however few the cores. It leaks by design.
set(environment
  OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_rmaps_base_oversubscribe=1
  PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,tcp
  OMPI_MCA_btl_tcp_if_include=lo OMPI_MCA_oob_tcp_if_include=lo ASAN_OPTIONS=detect_leaks=0)
set_tests_properties(mpi_attention PROPERTIES ENVIRONMENT "${environment}")
