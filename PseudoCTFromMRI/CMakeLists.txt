slicerMacroBuildScriptedModule(
  NAME PseudoCTFromMRI
  SCRIPTS PseudoCTFromMRI.py
  RESOURCES Resources/Icons/PseudoCTFromMRI.png
  WITH_GENERIC_TESTS
  )

if(BUILD_TESTING)
  slicer_add_python_unittest(SCRIPT PseudoCTFromMRI.py)
endif()
