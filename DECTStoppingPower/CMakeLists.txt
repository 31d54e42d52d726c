slicerMacroBuildScriptedModule(
  NAME DECTStoppingPower
  SCRIPTS DECTStoppingPower.py
  RESOURCES Resources/Icons/DECTStoppingPower.png
  WITH_GENERIC_TESTS
  )

if(BUILD_TESTING)
  slicer_add_python_unittest(SCRIPT DECTStoppingPower.py)
endif()
